"""Our filter against the real kube-scheduler, on seeded random clusters and constraints.

The clusters share the sandbox. Each has its own label keys and its own device, so none sees another.
"""

import asyncio
from collections import Counter
from random import Random

from msgspec.json import encode
from msgspec.structs import replace

from reconciler.api.cluster_views import ClusterPod, decode_cluster_pod, decode_node
from reconciler.api.jsontypes import Json
from reconciler.api.placement import GroupRequest, PendingPod, RoleDemand
from reconciler.api.pods.shape import shape_of
from reconciler.kube.client import Client
from reconciler.kube.resources import NODES, PODS
from reconciler.placement.engine import Engine
from stormray.sandbox import SimNode
from tests.support.waiting import eventually

CLUSTERS, PODS_IN_EACH = 12, 16
TAINT = {"key": "reserved", "effect": "NoSchedule"}
SELECTORS = [
    *[{"matchLabels": {"app": "x"}}] * 4,
    {"matchLabels": {"app": "y"}},
    {"matchExpressions": [{"key": "app", "operator": "Exists"}]},
    {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["y"]}]},
    {},
    None,
]


class Cluster:
    def __init__(self, seed: int, client: Client, namespace: str) -> None:
        self.chance, self.client, self.namespace = Random(seed), client, namespace
        self.name, self.engine = f"c{seed}", Engine()
        self.device, self.zone, self.rack, self.host, self.pool = (
            f"{self.name}.example.com/{name}" for name in ("gpu", "zone", "rack", "host", "pool")
        )
        self.nodes = [self._node(f"{self.name}-n{number}") for number in range(self.chance.randint(3, 7))]

    async def populate(self) -> None:
        """Adds other owners' pods. Some are terminating."""
        for number in range(self.chance.randint(2, 10)):
            pod = self._pod(f"other-{number}", nodeName=self.chance.choice(self.nodes).name)
            leaving = self.chance.random() < 0.25
            pod["metadata"]["finalizers"] = ["example.com/keep"] * leaving
            made = await self.client.create(PODS, pod)
            if leaving:
                await self.client.delete(PODS, self.namespace, made["metadata"]["name"])
                made = await self.client.get(PODS, self.namespace, made["metadata"]["name"])
            self._observe(made)
        for node in self.nodes:
            self.engine.observe(None, decode_node(encode(await self.client.get(NODES, None, node.name))), 0)
            # Once this is bound, the scheduler knows the node and every earlier pod.
            where = {"kubernetes.io/hostname": node.name}
            probe = self._pod(f"probe-{node.name}", nodeSelector=where, tolerations=[{"operator": "Exists"}])
            await self.client.create(PODS, probe)
            self._observe(
                await eventually(lambda probe=probe: self._judged(probe, patient=True), interval=0.01)
            )

    async def compare(self, number: int) -> str:
        pod = self._constrained(f"pod-{number}")
        await self.client.create(PODS, pod)
        judged = await eventually(lambda: self._judged(pod), interval=0.01)
        node = judged["spec"].get("nodeName")
        assert self._fits(pod) == bool(node), f"{self.nodes}\n{judged}"
        if node:
            assert self._fits(pod, only=node), f"{self.nodes}\n{judged}"
            self._observe(judged)
            return "bound"
        await self.client.delete(PODS, self.namespace, pod["metadata"]["name"], grace=0)
        return "skewed" if "topology spread constraints" in str(judged["status"]) else "refused"

    def _fits(self, pod: Json, only: str | None = None) -> bool:
        """`only` fills every other node with a pod that no constraint counts."""
        blank = decode_cluster_pod(encode({"metadata": {"namespace": "elsewhere"}}))
        fillers: list[ClusterPod] = [
            replace(blank, name=each.name, uid=each.name, node=each.name, requests=((self.device, 99),))
            for each in self.nodes
            if only not in (None, each.name)
        ]
        for each in fillers:
            self.engine.observe(None, each, 0)
        name, labels, shape = pod["metadata"]["name"], pod["metadata"]["labels"], shape_of(pod["spec"])
        demand = {"w": RoleDemand(1, shape, labels)}, (PendingPod(name, "w", shape, labels, name),)
        request = GroupRequest(name, self.namespace, name, "", None, "Node", True, *demand)
        fits = self.engine.decide([request], 0)[name].placed
        self.engine.release(name, 0)
        for each in fillers:
            self.engine.observe(each, None, 0)
        return fits

    async def _judged(self, pod: Json, patient: bool = False) -> Json | None:
        found = await self.client.get(PODS, self.namespace, pod["metadata"]["name"])
        refused = not patient and decode_cluster_pod(encode(found)).unschedulable
        return found if found["spec"].get("nodeName") or refused else None

    def _observe(self, pod: Json) -> None:
        self.engine.observe(None, decode_cluster_pod(encode(pod)), 0)

    def _node(self, name: str) -> SimNode:
        chance = self.chance
        values = {self.zone: chance.choice("abc"), self.rack: chance.choice("pqrs"), self.host: name}
        labels = {key: value for key, value in values.items() if chance.random() < 0.9}
        labels[self.pool] = chance.choice("uuv")
        return SimNode(
            name, labels, {self.device: chance.choice([0, 2, 8, 8])}, [TAINT] * (chance.random() < 0.2)
        )

    def _pod(self, name: str, **spec: object) -> Json:
        labels = {"app": self.chance.choice("xxxy"), "generation": self.chance.choice("12")}
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": f"{self.name}-{name}", "namespace": self.namespace, "labels": labels},
            "spec": {"containers": [{"name": "main", "image": "none"}], **spec},
        }

    def _constrained(self, name: str) -> Json:
        chance = self.chance
        keys = chance.sample([self.zone, self.rack, self.host], chance.choice([1, 1, 2, 3]))
        pod = self._pod(name, topologySpreadConstraints=[self._constraint(key) for key in keys])
        pod["spec"]["containers"][0]["resources"] = {"limits": {self.device: "1"}}
        if chance.random() < 0.35:
            pod["spec"]["nodeSelector"] = {self.pool: "u"}
        if chance.random() < 0.3:
            pod["spec"]["tolerations"] = [{"key": TAINT["key"], "operator": "Exists"}]
        return pod

    def _constraint(self, key: str) -> Json:
        chance = self.chance
        hard, selector = chance.random() < 0.85, chance.choice(SELECTORS)
        fields = {
            "topologyKey": key,
            "maxSkew": chance.choice([1, 1, 2]),
            "whenUnsatisfiable": "DoNotSchedule" if hard else "ScheduleAnyway",
            "labelSelector": selector,
            "matchLabelKeys": None if selector is None else chance.choice([None, ["generation", "absent"]]),
            "minDomains": chance.choice([None, None, 2, 4]) if hard else None,
            "nodeAffinityPolicy": chance.choice([None, "Honor", "Ignore"]),
            "nodeTaintsPolicy": chance.choice([None, "Honor", "Ignore"]),
        }
        return {name: value for name, value in fields.items() if value is not None}


async def test_we_and_kube_scheduler_agree_on_what_fits_and_where(client, namespace, nodes):
    clusters = [Cluster(seed, client, namespace) for seed in range(CLUSTERS)]
    await nodes(node for cluster in clusters for node in cluster.nodes)

    async def run(cluster: Cluster) -> list[str]:
        await cluster.populate()
        return [await cluster.compare(number) for number in range(PODS_IN_EACH)]

    async with asyncio.TaskGroup() as tasks:
        runs = [tasks.create_task(run(cluster)) for cluster in clusters]
    outcomes = Counter(outcome for each in runs for outcome in each.result())
    assert min(outcomes["bound"], outcomes["skewed"]) > outcomes.total() / 5, outcomes
