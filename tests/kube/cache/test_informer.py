"""List and watch against the real API server, over a connection that fails."""

import asyncio
import contextlib

import pytest

from load_tests.chaos.proxy import expire, hold, refuse, reply, rewrite, truncate
from reconciler.kube.cache.informer import Informer
from reconciler.kube.cache.store import Store
from reconciler.kube.resources import PODSETS
from tests.kube.maps import MAPS, decode
from tests.support.waiting import eventually


class Watcher:
    """An informer of the red maps, and every change that it has reported."""

    def __init__(self, client, namespace, resource=MAPS, **options):
        self.changes = []
        self.store = Store(lambda old, new: self.changes.append((old and old.name, new and new.name)))
        self.informer = Informer(
            client, resource, decode, self.store, namespace, "colour=red", page_size=2, **options
        )

    @property
    def names(self):
        return "".join(sorted(item.name for item in self.store))

    async def until(self, names):
        def holds():
            assert self.names == names
            return True

        await eventually(holds, interval=0.01)


@pytest.fixture
async def watch(connect, proxy, maps):
    tasks = []

    async def start(client=None, wait=True, **options) -> Watcher:
        watcher = Watcher(client or await connect(attempts=1), maps.namespace, **options)
        tasks.append(asyncio.create_task(watcher.informer.run()))
        if wait:
            await eventually(lambda: proxy.seen("watch"), interval=0.01)
        return watcher

    yield start
    for task in tasks:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


@pytest.mark.parametrize("slim", [False, True])
async def test_one_paged_list_and_then_only_the_watch(watch, proxy, maps, slim):
    await maps.create(*"abc")
    watcher = await watch(slim=slim)
    assert (watcher.informer.synced.is_set(), watcher.names) == (True, "abc")

    await maps.delete("a")
    await maps.create("x", colour="blue")
    await maps.create("d")

    await watcher.until("bcd")
    assert [exchange.verb for exchange in proxy.seen()] == ["list", "list", "watch"]


async def test_a_cut_watch_resumes_without_a_list_and_misses_nothing(watch, proxy, maps):
    watcher = await watch()
    proxy.mute_watches()
    await maps.create("a", "b")
    await maps.delete("a")

    proxy.cut_watches()

    await eventually(lambda: len(watcher.changes) == 3)
    assert watcher.changes == [(None, "a"), (None, "b"), ("a", None)]
    assert len(proxy.seen("list")) == 1


async def test_a_bookmark_moves_the_point_to_resume_from(watch, connect, proxy, maps):
    # The server sends a bookmark two seconds before it ends a watch.
    watcher = await watch(await connect(watch=3))
    [unwatched] = await maps.create("x", colour="blue")

    await eventually(lambda: watcher.store.version >= int(unwatched.version))
    earlier = len(proxy.seen("watch"))
    proxy.cut_watches()

    resumed, *_ = await eventually(lambda: proxy.seen("watch")[earlier:])
    assert int(resumed.query["resourceVersion"]) >= int(unwatched.version)
    assert watcher.changes == []


async def test_a_silent_watch_is_replaced(watch, connect, proxy, maps):
    watcher = await watch(await connect(watch=1, grace=0.2))
    proxy.mute_watches()
    await maps.create("a")
    await watcher.until("a")
    assert len(proxy.seen("list")) == 1


@pytest.mark.parametrize("gone", [pytest.param(expire, id="in-stream"), pytest.param(refuse(410), id="http")])
async def test_410_relists_and_the_store_changes_all_at_once(watch, proxy, maps, gone):
    await maps.create(*"bcd")
    watcher = await watch()
    proxy.mute_watches()
    await maps.create("a")
    await maps.delete("c")
    release = asyncio.Event()
    last_page = proxy.inject(hold(release), when=lambda exchange: "continue" in exchange.query)
    proxy.inject(gone, verb="watch")
    watcher.changes.clear()

    proxy.cut_watches()

    await eventually(lambda: last_page.hits)
    assert (watcher.names, watcher.changes) == ("bcd", [])
    release.set()
    await watcher.until("abd")
    assert (watcher.changes, watcher.informer.relists) == ([(None, "a"), ("c", None)], 1)


async def test_the_real_server_s_410_is_understood(watch, proxy):
    # The server's history of a custom kind starts later than version 1.
    proxy.inject(rewrite(resourceVersion="1"), verb="watch")
    watcher = await watch(resource=PODSETS)
    await eventually(lambda: watcher.informer.relists == 1)


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(refuse(500), id="500"),
        pytest.param(refuse(410), id="continue-expired"),
        pytest.param(truncate, id="truncated"),
    ],
)
async def test_a_partial_relist_removes_nothing(watch, proxy, maps, fault):
    await maps.create(*"abc")
    watcher = await watch()
    failing = proxy.inject(fault, when=lambda exchange: "continue" in exchange.query, times=None)
    proxy.inject(expire, verb="watch")
    watcher.changes.clear()

    proxy.cut_watches()
    await eventually(lambda: failing.hits >= 2)
    failing.undo()
    await maps.create("d")

    await watcher.until("abcd")
    assert watcher.changes == [(None, "d")]


async def test_it_is_not_synced_while_the_first_list_fails(watch, proxy, maps):
    await maps.create("a")
    failing = proxy.inject(refuse(403), verb="list", times=None)
    watcher = await watch(wait=False)
    await eventually(lambda: failing.hits >= 2)
    assert not watcher.informer.synced.is_set()
    failing.undo()
    await watcher.until("a")


@pytest.mark.parametrize(
    ("fault", "pause"),
    [
        pytest.param(refuse(429, retry_after=1), 1, id="429"),
        pytest.param(refuse(503), 0, id="503"),
        pytest.param(reply("<html>\n"), 0, id="not-json"),
        pytest.param(reply('{"type": "ADDED", "obj'), 0, id="half-an-event"),
    ],
)
async def test_a_failed_watch_is_opened_again(watch, proxy, maps, fault, pause):
    proxy.inject(fault, verb="watch")
    watcher = await watch()
    await maps.create("a")
    await watcher.until("a")
    first, second = proxy.seen("watch")
    assert second.at - first.at >= pause


@pytest.mark.parametrize("fault", [pytest.param(reply(""), id="ends"), pytest.param(expire, id="expires")])
async def test_watches_that_fail_at_once_are_opened_ever_more_slowly(watch, proxy, fault):
    proxy.inject(fault, verb="watch", times=None)
    await watch()
    *_, fourth, fifth = await eventually(lambda: len(seen := proxy.seen("watch")) >= 5 and seen[:5])
    assert fifth.at - fourth.at >= 0.4


async def test_an_event_larger_than_any_buffer_arrives_whole(watch, maps):
    watcher = await watch()
    await maps.client.create(MAPS, maps.body("a") | {"data": {"text": "é\n" * 300_000}})
    await watcher.until("a")


async def test_a_lost_label_is_not_a_deletion_where_there_is_doubt(watch, maps):
    await maps.create("a")
    watcher = await watch(doubt=lambda item: True)

    await maps.paint("a", None)
    await eventually(lambda: watcher.store.get(maps.namespace, "a").colour == "")
    assert ("a", None) not in watcher.changes

    await maps.delete("a")
    await watcher.until("")


async def test_a_lagging_watch_does_not_undo_an_assumed_write(watch, proxy, maps):
    release = asyncio.Event()
    proxy.inject(hold(release), verb="watch")
    watcher = await watch()
    await maps.create("a")
    await maps.delete("a")
    [successor] = await maps.create("a")
    watcher.informer.assume(successor)
    await maps.create("b")

    release.set()

    await watcher.until("ab")
    assert watcher.changes == [(None, "a"), (None, "b")]


async def test_an_assumed_object_deleted_unseen_goes_with_the_next_list(watch, proxy, maps):
    watcher = await watch()
    proxy.mute_watches()
    watcher.informer.assume(*await maps.create("a"))
    await maps.delete("a")
    proxy.inject(expire, verb="watch")
    assert watcher.names == "a"
    proxy.cut_watches()
    await watcher.until("")
