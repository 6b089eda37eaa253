"""Healthy groups move, successor first: for a waiting group, and off nodes that are being drained."""

import asyncio

from reconciler.api import keys
from reconciler.kube.resources import ROLESETS, STORMSERVICES
from stormray.sandbox import RACK
from tests.room.tenants import MODES, assert_on_different_shards, engines, machines, nodes_of, racked, racks
from tests.support.evictions import enforced, tolerating, with_spec
from tests.support.shipped import kubectl
from tests.support.space import annotation, condition, name_of, uids
from tests.support.waiting import eventually


@MODES
async def test_a_small_group_moves_so_that_a_large_one_runs(sandbox, residents, newcomers, nodes, mode):
    await nodes(machines("r1-n1", "r2-n1"))
    small = await residents.start("small", with_spec(racked(engines(), mode, replicas=2), movable=True))
    await nodes(machines("r1-n2", "r2-n2"))
    before, since = await residents.pods(), await residents.mark()

    with sandbox.kubelet.keep_unready(lambda pod: not uids([pod]) <= uids(before), namespace=residents.name):
        large = await newcomers.submit("large", racked(engines(2), mode))
        waiter = await newcomers.group_that_says(large, "Nominated", "1 group to move")
        for_whom = f"to make room for {newcomers.cite(waiter)}"
        moving = condition(await residents.says("Moving", for_whom, small), "Moving")
        await residents.barrier()
        assert uids(await residents.serving()) == uids(before)
    await newcomers.settled(large)
    await residents.settled(small)

    (successor,) = [each for each in await residents.groups(small) if annotation(each, keys.SUCCEEDS)]
    assert (moving["status"], moving["reason"]) == ("True", "Defragment")
    assert len(residents.created) == 3
    assert residents.fewest_ready(since) == 2
    (rack,) = {node[:2] for node in nodes_of(await newcomers.serving())}
    assert condition(waiter, "Nominated")["message"].startswith(f"{RACK}={rack}: ")
    assert f"{RACK}={rack}" in (await newcomers.event("Nominated"))["message"]
    for reason in ("Moving", "Moved"):
        message = (await residents.event(reason))["message"]
        assert all(each in message for each in (for_whom, name_of(successor)))
    await residents.until(STORMSERVICES, lambda found: not condition(found[0], "Moving"))
    await newcomers.until(ROLESETS, lambda found: not condition(found[0], "Nominated"))
    assert_on_different_shards(residents, newcomers)


async def test_a_drain_that_no_budget_allows_ends_without_loss(sandbox, residents, newcomers, nodes):
    await nodes(racks("r1"))
    tenants, services = {residents: "Delegate", newcomers: "Hold"}, {}
    for tenant, mode in tenants.items():
        manifest = with_spec(tolerating(racked(engines(2, gpus=4), mode), 0), movable=True)
        services[tenant] = await tenant.start("chat", manifest)
        await enforced(tenant, allowed=0, healthy=2)
    await nodes(racks("r2"))
    since = {tenant: await tenant.mark() for tenant in tenants}
    before = uids([*await residents.pods(), *await newcomers.pods()])

    def evictions():
        asked = (each for each in sandbox.requests() if each.subresource == "eviction")
        return [each.code for each in asked if each.namespace in (residents.name, newcomers.name)]

    with sandbox.kubelet.keep_unready(lambda pod: not uids([pod]) <= before):
        drain = asyncio.create_task(kubectl(sandbox, "drain", "--selector", f"{RACK}=r1", "--timeout", "90s"))
        await eventually(evictions)
        assert set(evictions()) == {429}
    drained = await drain

    assert drained.status == 0, drained.stderr
    for tenant, service in services.items():
        await tenant.settled(service)
        assert {node[:2] for node in nodes_of(await tenant.pods())} == {"r2"}
        assert tenant.fewest_ready(since[tenant], size=2) == 1
        assert len(tenant.created) == 4
        assert "because node r1-n" in (await tenant.event("Moved"))["message"]
    assert_on_different_shards(residents, newcomers)
