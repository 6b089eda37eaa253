"""An urgent group takes one whole rack, from whole groups of a lower priority, and nothing besides."""

import pytest

from reconciler.api import keys
from reconciler.kube.resources import PODS, ROLESETS
from tests.room.tenants import (
    MODES,
    assert_on_different_shards,
    engines,
    machines,
    nodes_of,
    racked,
    racks,
    urgent,
)
from tests.support.manifests import BY_RACK, pod_template, roleset
from tests.support.pod_drains import FOR_EVER, draining, report_drained
from tests.support.shared_controller import seen_by_placement
from tests.support.space import annotation, is_ready, name_of, uids
from tests.support.waiting import eventually


async def run_bare_pod(tenant, node, priority):
    """Another owner's pod, which fills the node."""
    template = pod_template(gpus=8, nodeName=node, priorityClassName=priority)
    await tenant.create(PODS, {"metadata": {"name": f"on-{node}"}} | template)
    await tenant.until(PODS, lambda pods: all(map(is_ready, pods)))
    await seen_by_placement(tenant.sandbox, PODS)


def deleted_by_us(tenant):
    """The pods that the controller deleted or evicted, by the API server's audit log."""
    pods = (each for each in tenant.writes() if each.resource == "pods")
    return {each.name for each in pods if each.verb.startswith("delete") or each.subresource == "eviction"}


async def preempted_by_the_scheduler(tenant, count):
    async def names():
        about = (each["involvedObject"] for each in await tenant.events("Preempted"))
        found = sorted({each["name"] for each in about if each["kind"] == "Pod"})
        return found if len(found) >= count else None

    return await eventually(names)


@MODES
async def test_it_takes_the_rack_that_it_can_have_whole(residents, newcomers, nodes, mode):
    for node, priority in (("r0-n1", "lowest"), ("r0-n2", "urgent")):
        await nodes(machines(node))
        await residents.start(priority, racked(engines(priority=priority), mode))
    spared = await residents.pods()
    await nodes(racks("r1"))
    batch = await residents.start("batch", racked(engines(2, priority="low"), mode))
    (victim,) = await residents.groups(batch)

    chat = await newcomers.start("chat", urgent(mode))

    assert nodes_of(await newcomers.pods()) == ["r1-n1", "r1-n2"]
    assert newcomers.ever_bound() == {"r1-n1", "r1-n2"}
    waiting = await residents.group_that_says(batch, "Placed", "needs 16")
    assert name_of(waiting) != name_of(victim)
    assert uids(await residents.serving()) == uids(spared)
    (preemptor,), event = await newcomers.groups(chat), await residents.event("Preempted")
    assert (event["type"], event["involvedObject"]["name"]) == ("Warning", batch)
    assert f"{name_of(victim)} is preempted for {newcomers.cite(preemptor)}" in event["message"]
    assert_on_different_shards(residents, newcomers)


@pytest.mark.long
@MODES
async def test_kube_scheduler_preempts_other_owners_pods_where_we_pin(residents, newcomers, nodes, mode):
    await nodes(racks("r0", "r1"))
    for node, priority in {"r0-n1": "lowest", "r0-n2": "urgent", "r1-n1": "low", "r1-n2": "low"}.items():
        await run_bare_pod(residents, node, priority)

    await newcomers.start("chat", urgent(mode))

    pods = await newcomers.pods()
    assert nodes_of(pods) == sorted(annotation(pod, keys.PLANNED_NODE) for pod in pods) == ["r1-n1", "r1-n2"]
    assert nodes_of(await residents.serving()) == ["r0-n1", "r0-n2"]
    assert await preempted_by_the_scheduler(residents, 2) == ["on-r1-n1", "on-r1-n2"]
    assert residents.writes() == []


@pytest.mark.long
@MODES
async def test_a_rack_is_cleared_of_a_group_of_ours_and_a_pod_of_theirs(residents, newcomers, nodes, mode):
    await nodes(machines("r1-n1"))
    batch = await residents.start("batch", racked(engines(2, gpus=4, priority="lowest"), mode))
    ours = set(map(name_of, await residents.pods()))
    await nodes(machines("r0-n1", "r0-n2", "r1-n2"))
    for node, priority in {"r0-n1": "lowest", "r0-n2": "urgent", "r1-n2": "low"}.items():
        await run_bare_pod(residents, node, priority)

    await newcomers.start("chat", urgent(mode))

    assert nodes_of(await newcomers.pods()) == ["r1-n1", "r1-n2"]
    assert await preempted_by_the_scheduler(residents, 1) == ["on-r1-n2"]
    await residents.group_that_says(batch, "Placed", "needs 8")
    assert nodes_of(await residents.serving()) == ["r0-n1", "r0-n2"]
    assert ours <= deleted_by_us(residents)
    assert not [name for name in deleted_by_us(residents) if name.startswith("on-")]


@pytest.mark.long
@MODES
async def test_a_standalone_roleset_loses_all_its_pods_and_waits(residents, newcomers, nodes, mode):
    await nodes(racks("r1"))
    manifest = roleset(engines(4, gpus=4, priority="low"), topologyPolicy=BY_RACK, whenUnplaceable=mode)
    solo = await residents.start("solo", manifest)
    before, old = await residents.get(solo, ROLESETS), await residents.pods()

    chat = await newcomers.start("chat", urgent(mode))

    assert uids([await residents.says("Placed", "needs 16", solo, ROLESETS)]) == uids([before])
    assert deleted_by_us(residents) >= set(map(name_of, old))
    assert await residents.serving() == []
    (preemptor,) = await newcomers.groups(chat)
    assert newcomers.cite(preemptor) in (await residents.event("Preempted"))["message"]

    await newcomers.delete(chat)
    await residents.ready_pods(4, but=uids(old))


async def test_a_victim_drains_before_it_goes(residents, newcomers, nodes):
    await nodes(racks("r1"))
    await residents.start("batch", racked(engines(2, priority="low") | {"drain": FOR_EVER}))

    chat = await newcomers.submit("chat", urgent("Delegate"))
    victims = await draining(residents, 2)
    await residents.barrier()
    assert {annotation(pod, keys.DRAIN_CAUSE) for pod in victims} == {"Preemption"}
    assert uids(await residents.serving()) == uids(victims)

    await report_drained(residents, victims)
    await newcomers.settled(chat)


@pytest.mark.long
@MODES
async def test_small_groups_share_what_one_victim_frees(residents, newcomers, nodes, mode):
    await nodes(racks("r1", "r2"))
    await residents.start("batch", racked(engines(priority="low"), replicas=4))
    before = await residents.pods()

    small = engines(gpus=2, priority="urgent")
    await newcomers.start("chat", racked(small, mode, replicas=4, preemptionPolicy="PreemptLowerPriority"))

    assert len(newcomers.ever_bound()) == 1
    assert len(uids(await residents.serving()) & uids(before)) == 3
