"""Budgets, drains, deadlines, start order and rebalancing, with a controller that comes and goes."""

import asyncio

import pytest

from reconciler.api import keys
from reconciler.api.keys import ZONE
from reconciler.kube.events import timestamp
from reconciler.kube.resources import PODS, ROLESETS
from reconciler.plan.roleset.status_summary import seconds_between
from stormray.sandbox import RACK, Topology
from stormray.sandbox.drains import cordon
from tests.restarts.conftest import gauge
from tests.support.evictions import enforced, evict, evict_all, grouped, tolerating, with_spec
from tests.support.manifests import BY_RACK, role, service
from tests.support.places import count_by_domain, domains, node, node_of
from tests.support.space import annotation, by_group, condition, is_ready, label, name_of, uids
from tests.support.waiting import eventually

pytestmark = pytest.mark.long

HALF_NODES = role("prefill", 2, gpus=4), role("decode", size=2, gpus=4)


async def test_evictions_fail_closed_while_the_controller_is_stopped(space, fleet, controller):
    async with controller():
        old = await space.run(tolerating(service(role(replicas=2), replicas=3), 1))
        await enforced(space, allowed=1, healthy=6)

    assert [await evict(space, pod) for pod in old] == [True, *[False] * 5]
    await enforced(space, allowed=0, healthy=5)
    assert not any([await evict(space, pod) for pod in old[1:]])

    async with controller():
        await space.ready_pods(6, but=uids(old[:1]))
        await enforced(space, allowed=1, healthy=6)


async def test_a_drain_that_leaves_a_rack_too_small_moves_the_group_successor_first(space, nodes, controller):
    await nodes(Topology(1, 3, 2).build())
    async with controller():
        old = await space.run(tolerating(service(*HALF_NODES, replicas=2, topologyPolicy=BY_RACK), 1))
        await enforced(space, allowed=1, healthy=8)
        first, second = grouped(old)
        drained = node_of(first[0])
        await cordon(space.client, drained)
        await space.barrier()
        assert len(await space.list(ROLESETS)) == 2, "a cordon alone moves nothing"
        assert await evict(space, first[0])

    loading = space.sandbox.kubelet.keep_unready(lambda pod: pod["metadata"]["uid"] not in uids(old))
    async with controller():
        await evict_all(space, [pod for pod in first if node_of(pod) == drained])
        assert f"node {drained} is being drained" in (await space.event("Moving"))["message"]
        await space.until(PODS, lambda pods: len(grouped([pod for pod in pods if node_of(pod)])) == 3)
        await space.barrier()
        assert uids(pod for pod in first if node_of(pod) != drained) < uids(await space.pods())
        assert not await evict(space, second[0])

        loading.undo()

        pods = await space.ready_pods(8, but=uids(first))
    assert [len(racks) for racks in domains(space, pods, RACK).values()] == [1, 1]
    assert uids(second) < uids(pods)


async def test_the_deadline_outlasts_a_restart_and_stands_still_in_a_pause(space, fleet, controller):
    def version(image, deadline, **fields):
        return with_spec(service(role(image=image), replicas=2, **fields), progressDeadlineSeconds=deadline)

    async def clock(holds):
        async def check():
            found = (await space.get())["status"].get("progress", {})
            return found if holds(found) else None

        return await eventually(check)

    space.sandbox.kubelet.crash_image("engine:2")
    async with controller():
        await space.run(version("engine:1", 600))
        await space.apply(version("engine:2", 600))
        running = await clock(lambda found: found.get("updatedReplicas"))

    await eventually(lambda: seconds_between(running["waitingSince"], timestamp()) > 1)
    async with controller():
        await space.barrier()
        assert await clock(bool) == running
        await space.apply(version("engine:2", 600, paused=True))
        paused, at = await clock(lambda found: "waitingSince" not in found), timestamp()
        assert paused["waitedSeconds"] > 1
        await eventually(lambda: seconds_between(at, timestamp()) > 1)
        await space.apply(version("engine:2", 600))
        assert (await clock(lambda found: "waitingSince" in found))["waitedSeconds"] == paused[
            "waitedSeconds"
        ]

        await space.apply(version("engine:2", 1))
        await space.says("Progressing", "ProgressDeadlineExceeded: no progress for 1 s")


async def test_a_waiting_role_keeps_its_capacity_across_a_restart_and_starts_only_once(
    space, nodes, controller
):
    await nodes([node("only")])
    order = {"decode": {"startsAfter": ["router"]}}
    routers = space.sandbox.kubelet.keep_unready(lambda pod: label(pod, keys.ROLE_NAME) == "router")
    rival = service(role(gpus=8), name="rival", whenUnplaceable="Hold")
    async with controller() as (_, *shards):
        await space.apply(service(role("router"), role("decode", gpus=8), roleOptions=order))
        (group,) = await space.until(ROLESETS, bool)
        await space.says("Waiting", "decode starts after router", name_of(group), ROLESETS)
        await eventually(lambda: sum(gauge(each, "stormray_waiting_groups") for each in shards) == 1)
        await space.apply(rival)
        await space.says("Progressing", "nvidia.com/gpu", "rival")

    async with controller() as (placement, *_):
        await eventually(lambda: gauge(placement, "stormray_placement_reservations") == 1)
        await space.barrier()
        assert [pod.labels[keys.ROLE_NAME] for pod in space.created] == ["router"]

        routers.undo()
        await space.settled()
        assert "decode" in (await space.event("RoleStarted"))["message"]

        space.sandbox.kubelet.keep_unready(lambda pod: label(pod, keys.ROLE_NAME) == "router")
        await space.says("Ready", "router has 0 of 1", name_of(group), ROLESETS)
        (decode,) = await space.pods("decode")
        await space.delete(name_of(decode), PODS)
        (again,) = await space.until(
            PODS, lambda pods: len(pods) == 1 and is_ready(pods[0]) and pods[0] != decode, "role-name=decode"
        )
    assert label(again, keys.SERVICE_NAME) == "chat"
    assert uids([again]) != uids([decode])


async def test_a_zone_that_returns_is_refilled_only_with_rebalance(space, nodes, controller):
    def spread(name):
        policy = [{"key": ZONE, "mode": "Required"}]
        return service(role(gpus=1), name=name, replicas=6, topologyPolicy=BY_RACK, spreadPolicy=policy)

    async def zones(name):
        return count_by_domain(
            space, filter(is_ready, await space.list(PODS, f"{keys.SERVICE_NAME}={name}")), ZONE
        )

    async def lie(name, **counts):
        async def check():
            assert await zones(name) == counts
            return True

        await eventually(check, 60)

    *_, lost = await nodes(Topology(3, 1, 1).build())
    async with controller(node_grace=0.5):
        await asyncio.gather(
            space.apply(spread("still")),
            space.apply(with_spec(spread("chat"), rebalance={"cooldownSeconds": 1})),
        )
        await asyncio.gather(lie("chat", z1=2, z2=2, z3=2), lie("still", z1=2, z2=2, z3=2))
        await space.sandbox.lose_node(lost.name)
        await asyncio.gather(lie("chat", z1=3, z2=3), lie("still", z1=3, z2=3))
        await space.until(PODS, lambda pods: sum(node_of(pod) != lost.name for pod in pods) == 12)
        mark, created = await space.mark(), len(space.created)

        await space.sandbox.recover_node(lost.name)

        await lie("chat", z1=2, z2=2, z3=2)
        await space.says("Rebalancing", "Idle")
        assert await zones("still") == {"z1": 3, "z2": 3}
    assert len(space.created) == created + 2
    assert space.extremes(mark, by_group, only={keys.SERVICE_NAME: "chat"})[0] == 6


async def test_a_move_outlasts_a_restart_and_a_pause_calls_it_off(space, nodes, controller):
    def skewed(**fields):
        made = service(role(gpus=1), replicas=4, spreadPolicy=[{"key": ZONE}], **fields)
        return with_spec(made, rebalance={"cooldownSeconds": 1})

    first, second = Topology(2, 1, 1).build()
    await nodes([first])
    async with controller():
        old = await space.run(skewed())
        loading = space.sandbox.kubelet.keep_unready(lambda pod: node_of(pod) == second.name)
        await nodes([second])
        await space.until(PODS, lambda pods: second.name in map(node_of, pods))

        await space.apply(skewed(paused=True))

        await space.says("Rebalancing", "Halted: the service is paused")
        assert uids(await space.ready_pods(4)) == uids(old)
        await space.apply(skewed())
        await space.until(PODS, lambda pods: second.name in map(node_of, pods))

    async with controller():
        await space.barrier()
        loading.undo()
        await space.until(
            PODS, lambda pods: len(pods) == 4 and count_by_domain(space, pods, ZONE) == {"z1": 2, "z2": 2}
        )
        assert condition(await space.says("Rebalancing", "Idle"), "Ready")["status"] == "True"
    assert len(space.created) == 7


async def test_a_cordon_does_not_move_a_group_that_only_wants_to_grow(space, nodes, controller):
    await nodes([node("full"), node("large", 16, "r2")])
    async with controller(repair_after=2):
        (old,) = await space.run(service(role(gpus=8), topologyPolicy=BY_RACK))
        await cordon(space.client, node_of(old))

        await space.apply(service(role(replicas=2, gpus=8), topologyPolicy=BY_RACK))

        found = await space.until(ROLESETS, lambda found: condition(found[0], "Placed")["status"] == "False")
        since = condition(found[0], "Placed")["lastTransitionTime"]
        await eventually(lambda: seconds_between(since, timestamp()) > 6)
        assert [condition(each, "Stranded")["reason"] for each in await space.list(ROLESETS)] == [
            "CannotGrow"
        ]


async def test_a_successor_that_a_scale_out_keeps_is_an_ordinary_group(space, nodes, controller):
    def skewed(replicas):
        made = service(role(gpus=1), replicas=replicas, spreadPolicy=[{"key": ZONE}])
        return with_spec(made, rebalance={"cooldownSeconds": 1})

    first, second = Topology(2, 1, 1).build()
    await nodes([first])
    async with controller():
        old = await space.run(skewed(2))
        loading = space.sandbox.kubelet.keep_unready(lambda pod: node_of(pod) == second.name)
        await nodes([second])
        await space.says("Rebalancing", "Moving")

        await space.apply(skewed(3))

        await space.until(ROLESETS, lambda found: not any(annotation(each, keys.SUCCEEDS) for each in found))
        loading.undo()
        await space.says("Rebalancing", "Idle")
    assert uids(old) < uids(await space.pods())
    assert len(space.created) == 3
