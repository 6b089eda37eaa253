"""A real Prometheus and promtool, and the shipped rules and dashboards as they read them."""

import asyncio
import contextlib
import json
import re
import subprocess
from pathlib import Path

import aiohttp
import pytest
import yaml

from stormray.sandbox.binaries.prometheus import find_prometheus
from stormray.sandbox.processes import guarded_processes
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
RULES = yaml.safe_load((ROOT / "manifests/monitoring/prometheusrule.yaml").read_text())["spec"]
ALERTS = {rule["alert"]: rule for group in RULES["groups"] for rule in group["rules"]}
DASHBOARDS = [json.loads(path.read_text()) for path in sorted(ROOT.glob("dashboards/*.json"))]
PANELS = [panel for page in DASHBOARDS for panel in page["panels"]]


def programs():
    return find_prometheus() or pytest.skip("run `python -m stormray.sandbox.binaries --prometheus`")


def promtool(*arguments, text=""):
    """Fails unless it finds nothing wrong."""
    done = subprocess.run([programs().promtool, *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def write_yaml(path, content):
    path.write_text(yaml.safe_dump(content))
    return path


def values(families, name, by=None):
    """The sum of a metric's series, or a sum for each value of the labels `by` where that is not 0."""
    found = [each for family in families for each in family.samples if each.name == f"stormray_{name}"]
    assert found, f"no series is named stormray_{name}"
    if by is None:
        return sum(each.value for each in found)
    sums = {}
    for each in found:
        key = " ".join(each.labels[label] for label in by.split())
        sums[key] = sums.get(key, 0) + each.value
    return {key: value for key, value in sums.items() if value}


class Prometheus:
    def __init__(self, address):
        self._address = address

    async def ask(self, path, **params):
        async with aiohttp.request("GET", f"http://{self._address}/api/v1/{path}", params=params) as answer:
            assert answer.status == 200, f"{params}: {await answer.text()}"
            return (await answer.json())["data"]

    async def query(self, expression):
        return [float(each["value"][1]) for each in (await self.ask("query", query=expression))["result"]]


@contextlib.asynccontextmanager
async def prometheus(target):
    """Scrapes `target` every second and evaluates the shipped rules."""
    server = programs().server
    async with guarded_processes() as processes:
        folder = processes.folder
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "500ms"},
            "rule_files": [str(write_yaml(folder / "rules.yaml", RULES))],
            "scrape_configs": [{"job_name": "stormray", "static_configs": [{"targets": [target]}]}],
        }
        flags = {
            "config.file": write_yaml(folder / "prometheus.yaml", settings),
            "storage.tsdb.path": folder / "data",
            "web.listen-address": "127.0.0.1:0",
        }
        processes.start("prometheus", server, flags)

        async def address():
            log = folder / "prometheus.log"
            text = await asyncio.to_thread(log.read_text) if log.exists() else ""
            assert "ready to receive" in text, text
            return re.search(r"address=(127\.0\.0\.1:[1-9]\d*)", text)

        yield Prometheus((await eventually(address))[1])
