"""Who may write, and when."""

import asyncio
import contextlib
import sys
import time

import pytest

from load_tests.chaos.proxy import FaultProxy, hang, hold, refuse
from reconciler.kube.client import Client
from reconciler.kube.concurrency import WIDEST, ConcurrencyLimit
from reconciler.kube.leases import Leases
from reconciler.kube.resources import LEASES, NAMESPACES
from reconciler.runtime.config import Config
from reconciler.runtime.leadership.election import Election
from reconciler.runtime.leadership.lease_guard import LeaseGuard, NotHeld
from tests.restarts.conftest import gauge
from tests.support.manifests import role, service
from tests.support.space import name_of
from tests.support.waiting import eventually

SECONDS = 3


@contextlib.asynccontextmanager
async def running(work):
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.wait([task])


@pytest.fixture
def config(sandbox, namespace):
    def build(manages, access=None, lease_namespace=namespace, **settings):
        return Config(
            access or sandbox.controller_access,
            manages,
            lease_namespace=lease_namespace,
            **{"lease_seconds": SECONDS} | settings,
        )

    return build


@pytest.mark.parametrize(("first", "second"), [("a", "a"), (None, None), ("a", None), (None, "a")])
async def test_jobs_whose_namespaces_overlap_take_turns(config, client, namespace, first, second):
    one = Election(config(first, trusted_lease_namespaces=("default",)))
    other = Election(config(second, lease_namespace="default", trusted_lease_namespaces=(namespace,)))

    async with running(one.run()) as leader:
        await eventually(lambda: one.leading)
        async with running(other.run()):
            await eventually(lambda: other.rival)
            assert not other.leading
            leader.cancel()
            await eventually(lambda: other.leading)
            assert not one.leading

    assert not [
        name_of(each)
        for each in await client.list(LEASES, labels="stormray.dev/lease")
        if each["spec"]["holderIdentity"]
    ]


async def test_of_jobs_that_start_together_only_those_with_separate_namespaces_lead_together(config):
    everything, *some = elections = [Election(config(each)) for each in (None, "a", "b")]

    async with contextlib.AsyncExitStack() as stack:
        tasks = [await stack.enter_async_context(running(each.run())) for each in elections]
        await eventually(
            lambda: (
                all(each.leading or each.rival for each in elections)
                and any(each.leading for each in elections)
            )
        )
        assert everything.leading != any(each.leading for each in some)
        tasks[0].cancel()
        await eventually(lambda: all(each.leading for each in some))


@pytest.mark.parametrize("successor_manages", ["a", None])
async def test_a_shard_that_is_cut_off_stops_before_the_next_job_leads(sandbox, config, successor_manages):
    async with FaultProxy(sandbox) as proxy:
        old = config("a", proxy.access)
        guard, successor = LeaseGuard(old, 0), Election(config(successor_manages))
        async with running(Election(old).run()), running(guard.serve(asyncio.Event().wait)):
            await eventually(lambda: guard.held)
            async with running(successor.run()):
                cut = proxy.inject(hang, times=None)

                await eventually(lambda: successor.leading, interval=0.01)

                assert not guard.held
                cut.undo()
                reads = len(proxy.seen("get"))
                await eventually(lambda: len(proxy.seen("get")) > reads + 3)
                assert (guard.held, successor.leading) == (False, True)


async def test_a_frozen_writer_is_stopped_by_the_clock_before_any_timer_runs(config):
    settings = config("a")
    guard = LeaseGuard(settings, 0)
    async with running(Election(settings).run()), running(guard.serve(asyncio.Event().wait)):
        await eventually(lambda: guard.held)

        time.sleep(SECONDS * 2 / 3)  # The freeze itself: nothing in this process runs.

        with pytest.raises(NotHeld):
            guard.check()
        await eventually(lambda: guard.held)


async def test_a_shard_sends_less_at_once_while_its_renewals_are_slow(sandbox, config):
    async with FaultProxy(sandbox) as proxy:
        settings, concurrency = config("a", proxy.access), ConcurrencyLimit()
        guard = LeaseGuard(settings, 0, concurrency)
        async with running(Election(settings).run()), running(guard.serve(asyncio.Event().wait)):
            await eventually(lambda: guard.held)
            slow = proxy.inject(hold(answer := asyncio.Event()), times=None)
            await eventually(lambda: concurrency.width < WIDEST, interval=0.01)
            slow.undo()
            answer.set()
            await eventually(lambda: concurrency.width == WIDEST)


async def test_no_byte_of_a_write_is_sent_without_the_lease(sandbox, namespace):
    def lapsed():
        raise NotHeld

    async with FaultProxy(sandbox) as proxy:
        client = Client(proxy.access)
        client.transport.act_as("test", lapsed)
        async with client:
            await client.get(NAMESPACES, None, namespace)
            with pytest.raises(NotHeld):
                await client.delete(NAMESPACES, None, namespace)
            await client.get(NAMESPACES, None, namespace)

        assert [each.verb for each in proxy.seen()] == ["get", "get"]


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="aiohttp sends the body in the turn of the check")
async def test_a_write_is_not_sent_if_the_lease_lapses_in_the_loops_turn_after_its_check(sandbox, namespace):
    lapsed = asyncio.Event()

    def check():
        if lapsed.is_set():
            raise NotHeld
        asyncio.get_running_loop().call_soon(lapsed.set)

    async with FaultProxy(sandbox) as proxy:
        client = Client(proxy.access)
        client.transport.act_as("test", check)
        async with client:
            with pytest.raises(NotHeld):
                await client.delete(NAMESPACES, None, namespace)
            await client.get(NAMESPACES, None, namespace)

        assert [each.verb for each in proxy.seen()] == ["get"]


async def test_a_second_process_for_one_shard_waits_for_the_first(config, client, namespace):
    settings = config("a")
    first, second = LeaseGuard(settings, 0), LeaseGuard(settings, 0)
    async with running(Election(settings).run()), running(first.serve(asyncio.Event().wait)) as serving:
        await eventually(lambda: first.held)
        async with running(second.serve(asyncio.Event().wait)):
            renewals = set()

            async def renewed_for_long():
                assert not second.held or pytest.fail("two writers for one slot")
                renewals.add(
                    (await client.get(LEASES, namespace, "stormray.ns.a.shard-0"))["spec"]["renewTime"]
                )
                return len(renewals) > 14

            await eventually(renewed_for_long)
            serving.cancel()
            await eventually(lambda: second.held)


async def test_a_shard_without_its_lease_writes_nothing_and_resumes_by_itself(space, fleet, controller):
    async with (
        FaultProxy(space.sandbox) as proxy,
        controller(1, proxy.access, lease_seconds=SECONDS) as (_, shard),
    ):
        await space.run(service())
        outage = proxy.inject(refuse(503), resource="leases", times=None)
        await eventually(lambda: not gauge(shard, "stormray_shard_lease_held"))
        before = len(proxy.seen("create", "pods"))

        await space.apply(service(role(replicas=2)))
        hits = outage.hits
        await eventually(lambda: outage.hits > hits + 20)

        assert len(proxy.seen("create", "pods")) == before
        outage.undo()
        await space.settled()


async def test_a_lease_is_released_although_a_cancelled_renewal_lands_meanwhile(
    config, client, namespace, monkeypatch
):
    vacate, late = Leases.vacate, [{"metadata": {"annotations": {"renewed": "late"}}}]

    async def after_the_renewal(self, lease):
        if late:
            await client.patch(LEASES, *lease.key, late.pop())
        return await vacate(self, lease)

    election = Election(config(None))
    async with running(election.run()):
        await eventually(lambda: election.leading)
        monkeypatch.setattr(Leases, "vacate", after_the_renewal)

    assert [each["spec"]["holderIdentity"] for each in await client.list(LEASES, namespace)] == [""]
