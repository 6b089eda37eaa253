"""A Ray head and two workers, on loopback and with a token.

Only the head has Stormray. The workers' Python lacks it and one of its libraries, which pip can find in
a folder of wheels and nowhere else.
"""

import asyncio
import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import venv
from importlib import metadata
from pathlib import Path

import psutil

from actors.local_ray.cleanup import cleanup_process
from actors.local_ray.environment import seclude
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
LACKING = "msgspec"
WORKERS = ("a", "b")
# Only to spare the processor. Ray takes its usual time to give a dead node up.
_SETTINGS = {"task_events_report_interval_ms": 0, "enable_metrics_collection": False}


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as held:
        return held.getsockname()[1]


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder, self.python = folder, folder / "venv/bin/python"
        self.address = self.url = ""
        # All that a client needs.
        self.env = seclude(folder) | {"HOME": str(folder)}
        self._nodes: dict[str, subprocess.Popen] = {}

    @classmethod
    @contextlib.asynccontextmanager
    async def started(cls):
        # Not pytest's folder, whose name is too long for Ray's sockets.
        folder = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))
        with cleanup_process(folder) as hand_over:
            cluster = cls(folder)
            try:
                await cluster._start()
                hand_over()
                yield cluster
            finally:
                for name in list(cluster._nodes):
                    cluster.kill(name)

    def processes(self, *nodes):
        starters = (self._nodes[name] for name in nodes or self._nodes)
        roots = [psutil.Process(each.pid) for each in starters if each.poll() is None]
        return [each for root in roots for each in (root, *root.children(recursive=True))]

    def ask_each(self, question):
        """The answers of the processes that last long enough. Ray watches a job with a loop of `sleep`."""
        answers = []
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                answers.append(question(process))
        return answers

    def node_of(self, pid):
        return next(name for name in self._nodes if pid in (each.pid for each in self.processes(name)))

    def kill(self, node):
        for process in self.processes(node):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._nodes.pop(node).communicate()

    def job_log(self, name):
        path = self.folder / f"head/session_latest/logs/job-driver-{name}.log"
        return path.read_text() if path.exists() else ""

    async def job(self, verb, *arguments):
        """Runs `ray job VERB`."""
        command = [sys.executable, "-P", "-m", "ray.scripts.scripts", "job", verb, "--address", self.url]
        done = await asyncio.to_thread(
            subprocess.run, [*command, *arguments], env=self._environment(), capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    async def _start(self):
        self._make_python()
        head = {
            "include_dashboard": True,
            "dashboard_host": "127.0.0.1",
            "dashboard_port": _free_port(),
            "_system_config": _SETTINGS,
        }
        path = f"{ROOT}{os.pathsep}{self.folder / 'head-only'}"
        self.address, self.url = await self._start_node("head", "head", head, PYTHONPATH=path)
        await asyncio.gather(
            *(self._start_node(name, "control", {"gcs_address": self.address}) for name in WORKERS)
        )

    async def _start_node(self, name, pool, settings, **variables):
        settings |= {"temp_dir": str(self.folder / name), "labels": {"pool": pool}}
        with (log := self.folder / f"{name}.log").open("w") as output:
            node = self._nodes[name] = subprocess.Popen(
                [self.python, "-P", Path(__file__).with_name("node.py"), json.dumps(settings)],
                env=self._environment() | variables,
                cwd=self.folder,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
            )

        def addresses():
            return re.search(r"started: (\S+) (\S+)\n", log.read_text())

        await eventually(lambda: addresses() or node.poll() is not None, timeout=150)
        assert addresses(), log.read_text()
        return addresses().groups()

    def _environment(self):
        ambient = {
            k: v for k, v in os.environ.items() if not k.startswith(("STORMRAY_", "RAY_", "PIP_", "PYTHON"))
        }
        path = [str(self.python.parent), sysconfig.get_path("scripts"), os.environ["PATH"]]
        pip = {
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(self.folder / "wheels"),
            "PIP_CONFIG_FILE": os.devnull,
        }
        return ambient | self.env | pip | {"PATH": os.pathsep.join(path), "DASHBOARD_METRIC_PORT": "0"}

    def _make_python(self):
        """Links stand for the installed packages, so that it costs nothing to make, or for Ray to clone."""
        venv.create(self.folder / "venv", symlinks=True)
        for name in ("everywhere", "head-only", "wheel", "wheels"):
            (self.folder / name).mkdir()
        (site,) = (self.folder / "venv/lib").glob("python*/site-packages")
        (site / "everywhere.pth").write_text(f"{self.folder / 'everywhere'}\n")
        for entry in Path(sysconfig.get_path("purelib")).iterdir():
            package = entry.name.partition("-")[0]
            ours = package in (LACKING, "stormray", "actors", "reconciler")
            (self.folder / ("head-only" if ours else "everywhere") / entry.name).symlink_to(entry)
            if package == LACKING:
                shutil.copytree(
                    entry, self.folder / "wheel" / entry.name, ignore=shutil.ignore_patterns("*.pyc")
                )
        wheel = self.folder / f"wheels/{LACKING}-{metadata.version(LACKING)}-py3-none-any.whl"
        os.rename(shutil.make_archive(str(wheel), "zip", self.folder / "wheel"), wheel)
