"""A namespace whose services all fall on one shard, and the services that the tests of making room use."""

import itertools

import pytest

from reconciler.api import keys
from reconciler.kube.resources import OUR_KINDS, PODS, ROLESETS
from reconciler.render.slots import slot_of
from stormray.sandbox import GPU, RACK, SimNode
from tests.support.manifests import BY_RACK, pod_template, role, service
from tests.support.places import node_of
from tests.support.shared_controller import seen_by_placement
from tests.support.space import Space, by_group, condition, is_ready, label, name_of
from tests.support.waiting import eventually

SHARDS = 2
# A nomination lapses after three times this. A busy machine must end a rack's worth of groups sooner.
STARVATION_AFTER = 8
PRIORITIES = {"lowest": 1, "low": 10, "high": 100, "urgent": 1000}
MODES = pytest.mark.parametrize("mode", ["Delegate", "Hold"])


def machines(*names):
    """Nodes of eight GPUs, named like r1-n2."""
    return [SimNode(name, {RACK: name.partition("-")[0]}, {GPU: 8}) for name in names]


def racks(*names):
    return machines(*(f"{name}-n{number}" for name in names for number in (1, 2)))


def engines(pods=1, gpus=8, priority=None, image="engine:1"):
    classed = {"priorityClassName": priority} if priority else {}
    return role(replicas=pods, template=pod_template(image, gpus, **classed))


def racked(engine, mode="Hold", **fields):
    return service(engine, topologyPolicy=BY_RACK, whenUnplaceable=mode, **fields)


def urgent(mode):
    """A whole rack's worth. Under Delegate it may preempt without saying so."""
    policy = {"preemptionPolicy": "PreemptLowerPriority"} if mode == "Hold" else {}
    return racked(engines(2, priority="urgent"), mode, **policy)


def nodes_of(pods):
    return sorted(map(node_of, pods))


class Tenant(Space):
    def __init__(self, sandbox, name, shard):
        super().__init__(sandbox, name)
        self.shard = shard

    async def submit(self, stem, manifest):
        """Applies it under a name that falls on this tenant's shard, and returns that name."""
        names = (f"{stem}-{number}" for number in itertools.count())
        name = next(each for each in names if slot_of(self.name, each) % SHARDS == self.shard)
        await self.apply(manifest | {"metadata": {"name": name}})
        return name

    async def start(self, stem, manifest):
        name = await self.submit(stem, manifest)
        await self.settled(name, OUR_KINDS[manifest["kind"]])
        await seen_by_placement(self.sandbox, PODS)
        return name

    async def groups(self, service):
        return await self.list(ROLESETS, f"{keys.SERVICE_NAME}={service}")

    async def serving(self, service=None):
        """The ready pods of one service, or of all."""
        pods = filter(is_ready, await self.pods())
        return [pod for pod in pods if service in (None, label(pod, keys.SERVICE_NAME))]

    async def group_that_says(self, service, kind, text):
        """Waits for a live RoleSet of the service with `text` in the reason or message of that condition."""

        async def find():
            live = [e for e in await self.groups(service) if "deletionTimestamp" not in e["metadata"]]
            said = [f"{(c := condition(each, kind)).get('reason')}: {c.get('message')}" for each in live]
            found = [each for each, words in zip(live, said, strict=True) if text in words]
            assert found, [each.get("status", {}).get("conditions") for each in live]
            return found[0]

        return await eventually(find, 60)

    def cite(self, group):
        """How another tenant's events and conditions name one of these RoleSets."""
        return f"RoleSet {self.name}/{name_of(group)}"

    def fewest_ready(self, since, size=1):
        return self.extremes(since, by_group, size)[0]

    def ever_bound(self):
        return {pod.node for pods in self.history for pod in pods if pod.node}

    def writers(self, verb, resource="rolesets"):
        """The shards' processes that made such requests here, by the API server's audit log."""
        return {each.agent for each in self.writes() if (each.verb, each.resource) == (verb, resource)}


def assert_on_different_shards(first, second):
    """One process has created and deleted all of a tenant's RoleSets, and another all of the other's."""
    ours, theirs = (each.writers("create") | each.writers("delete") for each in (first, second))
    assert len(ours) == len(theirs) == 1
    assert ours != theirs
