"""Nodes that go down: briefly, for good, or all together."""

import asyncio

import pytest

from reconciler.api import keys
from reconciler.api.keys import ZONE
from reconciler.kube.resources import PODS, ROLESETS
from stormray.sandbox import RACK, Topology
from tests.restarts.conftest import gauge
from tests.support.manifests import BY_RACK, role, roleset, service, three_forms
from tests.support.places import domains, node_of
from tests.support.space import condition, is_ready, label, name_of, tally, uids
from tests.support.waiting import eventually

pytestmark = pytest.mark.long

GRACE = 0.5
FULL_RACK = role("prefill", gpus=4), role("router", gpus=4, stateful=True), role("decode", size=2, gpus=4)


def ready(count):
    return lambda pods: sum(map(is_ready, pods)) == count


@pytest.mark.parametrize(
    ("fate", "fields"),
    [
        ("down", {}),
        ("down", {"strategy": {"type": "InPlaceUpdate"}, "whenUnplaceable": "Hold"}),
        ("deleted", {}),
    ],
)
async def test_a_group_whose_full_rack_loses_a_node_moves_whole(space, nodes, controller, fate, fields):
    await nodes(Topology(1, 3, 2).build())
    async with controller(node_grace=GRACE):
        old = await space.run(service(*FULL_RACK, replicas=2, topologyPolicy=BY_RACK, **fields))
        victim = (await space.pods("decode"))[0]
        group, dead = label(victim, keys.ROLESET_NAME), node_of(victim)

        if fate == "deleted":
            await space.sandbox.remove_nodes([dead])
        else:
            await space.sandbox.lose_node(dead)
            await space.delete(name_of(victim), PODS)

        pods = await space.until(PODS, ready(8))
        await space.says("Ready", "Ready: ")
        pods = await space.until(
            PODS, lambda found: all(is_ready(pod) or node_of(pod) == dead for pod in found)
        )
        assert dead in (await space.event("Moving"))["message"]

    serving = [pod for pod in pods if is_ready(pod)]
    assert [len(racks) for racks in domains(space, serving, RACK).values()] == [1, 1]
    assert group not in tally(serving, keys.ROLESET_NAME)
    assert uids(pod for pod in old if label(pod, keys.ROLESET_NAME) != group) < uids(serving)
    assert (name_of(victim) in map(name_of, pods)) == (fate == "down"), "it stays Terminating"


async def test_a_move_outlasts_a_restart_and_a_scale_out_that_finds_no_capacity(space, nodes, controller):
    def sized(replicas):
        return service(*FULL_RACK, replicas=replicas, topologyPolicy=BY_RACK, whenUnplaceable="Hold")

    await nodes(Topology(1, 2, 2).build())
    async with controller(node_grace=GRACE):
        old = await space.run(sized(1))
        loading = space.sandbox.kubelet.keep_unready(lambda pod: pod["metadata"]["uid"] not in uids(old))
        await space.sandbox.lose_node(node_of(old[0]))
        await eventually(lambda: len(space.created) == 8)

    async with controller():
        await space.apply(sized(2))
        await space.until(ROLESETS, lambda found: len(found) == 3)
        await space.barrier()
        loading.undo()

        await space.until(PODS, ready(4), f"{keys.ROLESET_NAME}!={label(old[0], keys.ROLESET_NAME)}")
        await eventually(
            lambda: [each for each in space.writes() if (each.verb, each.resource) == ("delete", "rolesets")]
        )
    deleted = {each.name for each in space.writes() if (each.verb, each.resource) == ("delete", "rolesets")}
    assert deleted == {label(old[0], keys.ROLESET_NAME)}
    assert len(space.created) == 8


async def test_a_moved_group_keeps_its_zone_when_that_has_capacity(space, nodes, controller):
    await nodes(Topology(3, 2, 2).build())
    async with controller(node_grace=GRACE):
        old = await space.run(
            service(
                *FULL_RACK,
                replicas=3,
                topologyPolicy=BY_RACK,
                spreadPolicy=[{"key": ZONE, "mode": "Required"}],
            )
        )
        dead = node_of(old[-1])

        await space.sandbox.lose_node(dead)

        pods = await space.until(
            PODS,
            lambda found: ready(12)(found) and all(is_ready(pod) or node_of(pod) == dead for pod in found),
        )
    assert sorted(map(sorted, domains(space, filter(is_ready, pods), ZONE).values())) == [
        ["z1"],
        ["z2"],
        ["z3"],
    ]


async def test_lost_replicas_are_replaced_in_their_rack_when_it_has_capacity(space, nodes, controller):
    await nodes(Topology(1, 2, 2).build())
    async with controller(node_grace=GRACE):
        old = await space.run(service(*three_forms(1, gpus=1), topologyPolicy=BY_RACK))
        (dead,) = set(map(node_of, old))

        await space.sandbox.lose_node(dead)

        pods = await space.until(PODS, lambda found: len(found) == 8 and ready(4)(found))
        await space.says("Ready", "Ready: ")
    assert domains(space, pods, RACK) == domains(space, old, RACK)


async def test_a_group_that_is_not_planned_waits_for_kubernetes_to_evict(space, nodes, controller):
    await nodes(Topology(1, 1, 3).build())
    async with controller(node_grace=GRACE) as (placement, *_):
        (old,) = await space.run(service(role(stateful=True)))
        await space.sandbox.lose_node(node_of(old))
        await eventually(lambda: gauge(placement, "stormray_placement_lost_nodes"))
        await space.barrier()
        assert not [each for each in space.writes() if each.verb == "delete"]

        await space.delete(name_of(old), PODS)

        pods = await space.until(PODS, lambda found: len(found) == 2 and ready(1)(found))
    assert tally(pods, keys.REPLICA_INDEX) == {"0": 2}


async def test_a_rollout_ends_although_an_old_pod_is_stuck_on_a_lost_node(space, nodes, controller):
    await nodes(Topology(1, 1, 3).build())
    async with controller(node_grace=GRACE):
        (old,) = await space.run(service())
        await space.sandbox.lose_node(node_of(old))

        await space.apply(service(role(image="engine:2")))

        await space.until(PODS, lambda found: len(found) == 2 and ready(1)(found))
        status = (await space.says("Ready", "Ready: "))["status"]
    assert (status["replicas"], status["currentRevision"]) == (1, status["updateRevision"])


async def test_a_short_outage_moves_nothing(space, nodes, controller):
    await nodes(Topology(1, 2, 2).build())
    async with controller():
        old = await space.run(service(*FULL_RACK, topologyPolicy=BY_RACK))

        await space.sandbox.lose_node(node_of(old[0]))
        await space.says("Ready", "0 of 1 RoleSets")
        await space.barrier()
        await space.sandbox.recover_node(node_of(old[0]))

        await space.settled()
    assert uids(await space.pods()) == uids(old) == {pod.uid for pod in space.created}


async def test_nothing_moves_or_rolls_while_most_nodes_are_down(space, nodes, controller):
    fleet = await nodes(Topology(1, 3, 2).build())
    async with controller(node_grace=2):
        old = await space.run(service(*FULL_RACK, replicas=2, topologyPolicy=BY_RACK))
        down = set(map(node_of, old))
        assert (len(down), len(fleet)) == (4, 6)

        await asyncio.gather(*map(space.sandbox.lose_node, down))
        await space.says("Progressing", "most nodes are down at once")
        await space.apply(service(role(image="engine:2"), replicas=2, topologyPolicy=BY_RACK))
        await space.barrier()

    async with controller(node_grace=2):
        await space.barrier()

    assert not [each for each in space.writes() if each.verb == "delete"]
    assert uids(await space.pods()) == uids(old)


async def test_a_surge_group_is_kept_while_most_nodes_are_down(space, nodes, controller):
    def version(image):
        return service(role(image=image, gpus=8), strategy={"maxSurge": 1})

    fleet = await nodes(Topology(1, 1, 5).build())
    async with controller():
        old = await space.run(version("engine:1"))
        space.sandbox.kubelet.keep_unready(lambda pod: pod["metadata"]["uid"] not in uids(old))
        await space.apply(version("engine:2"))
        pods = await space.until(PODS, lambda found: len(found) == 2 and all(map(node_of, found)))

        idle = {each.name for each in fleet} - set(map(node_of, pods))
        await asyncio.gather(*map(space.sandbox.lose_node, idle))
        await space.barrier()

    assert not [each for each in space.writes() if each.verb == "delete"]


@pytest.mark.parametrize(
    ("manifest", "why"),
    [
        (roleset(*FULL_RACK, topologyPolicy=BY_RACK), "no service to replace it"),
        (
            service(*FULL_RACK, topologyPolicy=BY_RACK | {"scope": "StormService"}),
            "that of the whole StormService",
        ),
    ],
)
async def test_a_group_that_cannot_move_stays_and_says_so(space, nodes, controller, manifest, why):
    await nodes(Topology(1, 2, 2).build())
    async with controller(node_grace=GRACE):
        old = await space.run(manifest)
        (group,) = await space.list(ROLESETS)

        await space.sandbox.lose_node(node_of(old[0]))

        found = await space.says("Stranded", why, name_of(group), ROLESETS)
        await space.barrier()
    assert condition(found, "Stranded")["reason"] == "Immovable"
    assert uids(await space.list(ROLESETS)) == uids([group])
