"""Which changes bring a reconcile, and what a shard remembers between reconciles."""

import asyncio

import pytest
from msgspec import msgpack
from msgspec.structs import replace

from reconciler.api.outage import Outage
from reconciler.api.placement import Decision, GroupRequest
from reconciler.api.views import decode_document
from reconciler.kube.cache.workqueue import WorkQueue
from reconciler.kube.client import Client
from reconciler.kube.resources import PODS, ROLESETS
from reconciler.plan.roleset.status_summary import summary_of
from reconciler.render.specs import read_roleset
from reconciler.runtime.access.caches import Caches
from reconciler.runtime.config import Config
from reconciler.runtime.placement.client import PlacementClient
from reconciler.runtime.placement.protocol import PlacementAnswer, PlacementCall
from reconciler.runtime.shard import event_handlers
from reconciler.runtime.shard.event_handlers import EventHandlers
from tests.api.builders import ROLESET, manifest, role, roleset_spec, stored
from tests.plan.builders import pod, podset, reported

GROUP = ("RoleSet", ROLESET.namespace, ROLESET.name)
SERVICE = ("StormService", ROLESET.namespace, "chat")


class Shard:
    """The caches, the event handlers and the queue, holding one Ready RoleSet of one pod."""

    def __init__(self):
        self.queue, config = WorkQueue(), Config(shards=1)
        self.caches = Caches(Client(config.access), config, 0, lambda *change: self.handlers.changed(*change))
        self.handlers = EventHandlers(self.caches, self.queue)
        self.roleset, self.pod = reported(ROLESET), pod(role(), "a", node="n1")
        self.caches.rolesets.store.put(self.roleset)
        self.caches.owned.store.put(self.roleset)
        self.caches.pods.store.put(self.pod)

    def change(self, **state):
        self.pod = replace(self.pod, version=str(int(self.pod.version) + 1), **state)
        self.caches.pods.store.put(self.pod)

    async def due(self):
        keys = set()
        while len(self.queue):
            keys.add(key := await self.queue.get())
            self.queue.done(key)
        return keys


@pytest.fixture
async def shard():
    shard = Shard()
    await shard.due()
    return shard


@pytest.fixture
async def huge(shard, monkeypatch):
    """Its RoleSet is not Ready, and has just had a reconcile that takes hours to pay for."""
    monkeypatch.setattr(event_handlers, "CHILDREN_PER_SECOND", 1e-4)
    shard.caches.rolesets.store.overwrite(reported(ROLESET, ready=False))
    await shard.due()
    shard.handlers.reconcile_started(GROUP, shard.roleset)
    return shard


async def test_a_change_to_nothing_that_a_plan_reads_brings_no_reconcile(shard):
    shard.change()
    assert await shard.due() == set()
    shard.change(ready=False)
    assert await shard.due() == {GROUP}


@pytest.mark.parametrize(
    ("happen", "at_once"),
    [
        pytest.param(lambda s: s.change(ready=False), False, id="unready"),
        pytest.param(lambda s: s.change(terminating=True), True, id="evicted"),
        pytest.param(lambda s: s.change(phase="Failed"), True, id="failed"),
        pytest.param(lambda s: s.change(owner_kind="", owner_uid=""), True, id="orphaned"),
        pytest.param(lambda s: s.caches.pods.store.remove(s.pod), True, id="gone"),
        pytest.param(
            lambda s: (s.caches.mark_deleted(PODS, s.pod), s.caches.pods.store.remove(s.pod)),
            False,
            id="deleted-by-us",
        ),
        pytest.param(
            lambda s: s.caches.rolesets.store.put(replace(s.roleset, version="9", generation=2)),
            True,
            id="edited",
        ),
    ],
)
async def test_a_huge_owner_waits_only_with_routine_news(huge, happen, at_once):
    happen(huge)
    assert await huge.due() == ({GROUP} if at_once else set())
    assert not huge.caches.pods.deleted_uids


async def test_a_huge_owner_that_is_being_deleted_does_not_get_a_reconcile_for_each_loss(huge):
    huge.caches.rolesets.store.overwrite(replace(huge.roleset, terminating=True))
    assert await huge.due() == {GROUP}
    huge.caches.pods.store.remove(huge.pod)
    assert await huge.due() == set()


async def test_a_huge_group_stops_saying_ready_at_once(huge):
    huge.caches.rolesets.store.overwrite(huge.roleset)
    assert await huge.due() == set()
    huge.change(ready=False)
    assert await huge.due() == {GROUP}


async def test_news_that_waits_is_not_lost(shard, monkeypatch):
    monkeypatch.setattr(event_handlers, "CREDIT_SECONDS", 0.0)
    monkeypatch.setattr(event_handlers, "CHILDREN_PER_SECOND", 20)
    shard.handlers.reconcile_started(GROUP, shard.roleset)
    shard.change(node="n2")
    async with asyncio.timeout(30):
        assert await shard.queue.get() == GROUP


@pytest.mark.parametrize("children", [6, 2_000, 20_000])
def test_an_owner_that_never_rests_reads_children_at_one_rate_whatever_its_size(children):
    limiter, read = event_handlers.RateLimiter(), 0
    for now in (tick / 100 for tick in range(10_000)):
        if not limiter.delay("owner", now):
            limiter.charge("owner", children, now)
            read += children
    assert read == pytest.approx(100 * min(100 * children, event_handlers.CHILDREN_PER_SECOND), rel=0.05)


@pytest.mark.parametrize(
    ("ready", "lost", "due"),
    [(True, (), set()), (True, ("n1",), {GROUP}), (False, (), {GROUP, SERVICE})],
)
async def test_placements_first_word_brings_reconciles_where_its_silence_could_matter(
    shard, ready, lost, due
):
    shard.change(ready=ready)
    shard.caches.owned.store.overwrite(
        replace(shard.roleset, status=shard.roleset.status if ready else b"{}")
    )
    await shard.due()
    shard.handlers.outage(Outage(lost=frozenset(lost)))
    assert await shard.due() == due
    shard.handlers.outage(None)
    assert await shard.due() == {GROUP}


def test_a_snapshot_is_kept_until_a_pod_a_podset_or_the_outage_changes(shard):
    def group():
        return shard.caches.group(ROLESET)

    assert group() is group()
    shard.change(terminating=True)
    assert list(group().pods) == [shard.pod]
    shard.caches.podsets.store.put(added := podset(role(podGroupSize=2), "set"))
    assert list(group().podsets) == [added]
    shard.handlers.outage(Outage(lost=frozenset({"n1"})))
    assert list(group().abandoned) == [shard.pod]
    shard.caches.pods.store.remove(shard.pod)
    assert not group().abandoned
    assert not shard.caches.group(replace(ROLESET, uid="another")).podsets


def test_what_was_parsed_lasts_exactly_as_long_as_its_bytes(shard):
    def learn(version, replicas, ready):
        status = {"conditions": [{"type": "Ready", "status": ready}]}
        body = manifest("RoleSet", roleset_spec(role(replicas=replicas)), "other") | {"status": status}
        shard.caches.learn(ROLESETS, stored(body, resourceVersion=version))
        view = shard.caches.rolesets.get("prod", "other")
        return (
            view.spec,
            read_roleset(view.spec).roles["decode"].budget.desired,
            summary_of(view.status).ready,
        )

    first = learn("2", 1, "True")
    for number in range(1000):
        decode_document(stored(manifest("RoleSet", {"crowd": number})))
    second, third = learn("3", 1, "False"), learn("4", 2, "False")
    assert [first[1:], second[1:], third[1:]] == [(1, True), (1, False), (2, False)]
    assert second[0] is first[0]


async def test_only_an_unexpected_decision_brings_a_reconcile():
    planned, held = Decision("Planned", True, "placed"), Decision("Held", False, "no capacity")
    answers, woken = iter([planned, held, planned]), []
    news, asked = asyncio.Queue(), asyncio.Queue()

    class Port:
        async def place(self, batch):
            asked.put_nowait(None)
            decisions = {
                each.uid: next(answers) for each in msgpack.decode(batch, type=PlacementCall).requests
            }
            return msgpack.encode(PlacementAnswer("", decisions))

        async def wakeups(self, shard, cursor):
            return msgpack.encode(PlacementAnswer("", woken=[await news.get()]))

    asker = PlacementClient(Port(), 0, woken.append, lambda outage: None)
    asker.ask(GroupRequest("uid", *GROUP[1:], "chat", None, "Auto", False, {}), expected=planned)
    running, reconciles = asyncio.create_task(asker.run()), []
    async with asyncio.timeout(30):
        for _ in range(3):
            await asked.get()
            reconciles.append(len(woken))
            news.put_nowait("uid")
    running.cancel()
    assert reconciles == [0, 1, 2]
