"""Clusters as kubectl prints them, and the commands run in this process."""

import json
import sys
from pathlib import Path

import pytest
import yaml

from reconciler.api import keys
from reconciler.render.canonical import role_hash
from stormray.cli import main
from stormray.sandbox import GPU, SimNode, Topology
from stormray.sandbox.dra import device_classes, slices_of
from tests.support.command import Outcome
from tests.support.manifests import pod_template


def node(sim: SimNode) -> dict:
    return sim.manifest("2026-01-01T00:00:00Z")


def fleet(**sizes) -> list[dict]:
    """By default two zones of two racks of two nodes, with eight GPUs each."""
    return [node(each) for each in Topology(**sizes).build()]


def dra_fleet(**sizes) -> list[dict]:
    """The same with the GPUs in ResourceSlices, and their classes."""
    nodes = Topology(**sizes, dra=True).build()
    return [*map(node, nodes), *(one for each in nodes for one in slices_of(each)), *device_classes()]


def pod(name, on, gpus=8, labels=None, namespace="default", phase="Running", **metadata) -> dict:
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": labels or {}, **metadata},
        "spec": {"nodeName": on, "containers": [{"name": "main", "resources": {"limits": {GPU: str(gpus)}}}]},
        "status": {"phase": phase, "conditions": [{"type": "Ready", "status": "True"}]},
    }


def group(name, nodes, gpus=8, service="chat", namespace="default") -> list[dict]:
    """The pods of `role(gpus=gpus)`, one on each of the nodes."""
    labels = {
        keys.SERVICE_NAME: service,
        keys.ROLESET_NAME: name,
        keys.ROLE_NAME: "decode",
        keys.TEMPLATE_HASH: role_hash(pod_template(gpus=gpus), 1),
    }
    return [
        pod(f"{name}-{index}", on, gpus, labels, namespace, annotations={keys.PIN: "Node"})
        for index, on in enumerate(nodes)
    ]


def listing(items: list[dict]) -> dict:
    return {"apiVersion": "v1", "items": items, "kind": "List", "metadata": {"resourceVersion": ""}}


def as_yaml(*documents: dict) -> str:
    """Through JSON, so that shared parts do not become aliases."""
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return yaml.dump_all(json.loads(json.dumps(documents)), Dumper=dumper)


class Desk:
    """A working directory with files in it."""

    def __init__(self, patch: pytest.MonkeyPatch, capture: pytest.CaptureFixture[str]) -> None:
        self._patch, self._capture = patch, capture

    def run(self, *arguments: str) -> Outcome:
        self._patch.setattr(sys, "argv", ["stormray", *arguments])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Outcome(stopped.value.code or 0, *self._capture.readouterr())

    def plan(self, objects: list[dict] | str, cluster: list[dict], *flags: str) -> Outcome:
        Path("app.yaml").write_text(objects if isinstance(objects, str) else as_yaml(*objects))
        Path("cluster.yaml").write_text(as_yaml(listing(cluster)))
        return self.run("plan", "-f", "app.yaml", "--cluster", "cluster.yaml", *flags)

    def answers(self, objects: list[dict], cluster: list[dict], *flags: str) -> list[dict]:
        outcome = self.plan(objects, cluster, "-o", "json", *flags)
        assert outcome.stderr == ""
        report = json.loads(outcome.stdout)
        assert report["fits"] == all(each["fits"] for item in report["items"] for each in item["groups"])
        assert outcome.status == (0 if report["fits"] else 1)
        return report["items"]

    def groups(self, manifest: dict, cluster: list[dict], *flags: str) -> list[dict]:
        (answer,) = self.answers([manifest], cluster, *flags)
        return answer["groups"]

    def topology(self, cluster: list[dict], *flags: str) -> Outcome:
        Path("cluster.yaml").write_text(as_yaml(listing(cluster)))
        return self.run("topology", "--cluster", "cluster.yaml", *flags)
