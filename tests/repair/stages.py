"""The sandbox and the simulator behind one interface, so that a scenario runs on both."""

from collections import defaultdict

from reconciler.api import keys
from reconciler.kube.resources import NODES, PODS, QUOTAS, ROLESETS
from stormray.sandbox import RACK
from stormray.simulate.virtual import facts
from stormray.simulate.virtual.api_server import QUOTA_KEY
from stormray.simulate.virtual.cluster import VirtualCluster
from stormray.simulate.virtual.promise import Promise
from stormray.simulate.virtual.workload import tolerating_gpus
from tests.support.places import squat
from tests.support.waiting import eventually

REPAIR_AFTER = 2


class Stage:
    async def outcome(self):
        """For each RoleSet, sorted: its ready pods, all its pods, and the racks that they are in."""
        racks, by_group = {each.name: each.labels.get(RACK) for each in self.nodes}, defaultdict(list)
        for pod in await self.list(PODS):
            by_group[facts.label(pod, keys.ROLESET_NAME)].append(pod)
        groups = (by_group[facts.name_of(each)] for each in await self.list(ROLESETS))
        return sorted(
            (
                sum(map(facts.is_ready, pods)),
                len(pods),
                *sorted({racks.get(facts.node_of(p)) for p in pods} - {None}),
            )
            for pods in groups
        )

    async def conditions(self, kind):
        found = (facts.condition(each, kind) for each in await self.list(ROLESETS))
        return sorted(f"{each['reason']}: {each['message']}" for each in found if each)

    async def comes_to(self, *groups, saying=None):
        """`saying` is the type of a condition, and words that one RoleSet must have in it."""

        async def check():
            assert await self.outcome() == sorted(groups)
            assert not saying or any(saying[1] in each for each in await self.conditions(saying[0]))
            return True

        await self.until(check)

    async def evict_from(self, *nodes):
        for pod in await self.list(PODS):
            if facts.node_of(pod) in nodes and facts.label(pod, keys.ROLESET_NAME):
                await self.delete(facts.name_of(pod))


class OnSandbox(Stage):
    def __init__(self, space, add_nodes):
        self.space, self._add_nodes, self.nodes = space, add_nodes, []
        self.apply, self.list = space.apply, space.list

    async def add(self, nodes):
        self.nodes += await self._add_nodes(nodes)

    async def taint(self, node, key, effect="NoSchedule"):
        taints = [{"key": key, "effect": effect}] if key else []
        await self.space.client.patch(NODES, None, node, {"spec": {"taints": taints}})

    async def occupy(self, name, node, gpus=8):
        await squat(self.space, name, node, gpus)

    async def delete(self, pod):
        await self.space.delete(pod, PODS)

    async def set_quota(self, gpus):
        spec = {"hard": {QUOTA_KEY: str(gpus)}}
        if await self.space.client.find(QUOTAS, self.space.name, "gpus"):
            await self.space.patch({"spec": spec}, "gpus", QUOTAS)
        else:
            await self.space.create(QUOTAS, {"metadata": {"name": "gpus"}, "spec": spec})
        await self.space.until(QUOTAS, lambda found: found[0]["status"].get("hard") == spec["hard"])

    async def until(self, check):
        await eventually(check, 90)


class InSimulator(Stage):
    """With the default `--repair-after`. What a scenario waits for must also last."""

    def __init__(self):
        self.cluster, self.nodes = VirtualCluster(), []
        self.cluster.api.mutate = tolerating_gpus

    async def add(self, nodes):
        for node in nodes:
            self.nodes.append(node)
            self.cluster.apply(node.manifest(self.cluster.api.timestamp))

    async def apply(self, manifest):
        if manifest["kind"] == "StormService":
            manifest = manifest | {"spec": {"updateStrategy": {}} | manifest["spec"]}
        self.cluster.apply(manifest, "default")

    async def list(self, resource):
        return self.cluster.api.list(resource.kind)

    async def taint(self, node, key, effect="NoSchedule"):
        self.cluster.set_taints(node, [{"key": key, "effect": effect}] if key else [])

    async def occupy(self, name, node, gpus=8):
        self.cluster.occupy(name, node, gpus, "default")

    async def delete(self, pod):
        self.cluster.api.delete(self.cluster.api.find("Pod", "default", pod))

    async def set_quota(self, gpus):
        self.cluster.set_quota("default", gpus)

    async def until(self, check):
        self.cluster.settle()
        await check()
        assert list(Promise(self.cluster.history).broken()) == []
