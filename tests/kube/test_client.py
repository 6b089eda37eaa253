"""Reads and writes against the real API server, over a connection that fails."""

import asyncio
import gc
import time
import weakref

import pytest

from load_tests.chaos.proxy import hang, lose_request, refuse, reply, truncate
from reconciler.kube.errors import ApiError, Conflict, Gone, KubeError, NotFound, Unreachable
from reconciler.kube.resources import NAMESPACES, Resource
from tests.kube.maps import MAPS, decode, names


def later_page(exchange):
    return "continue" in exchange.query


async def paged_names(client, namespace):
    pages = client.raw.pages(MAPS, namespace, page_size=2)
    return [[decode(item).name for item in page.items] async for page in pages]


async def test_pages_come_from_one_snapshot(connect, maps):
    await maps.create(*"abcde")
    pages = (await connect()).raw.pages(MAPS, maps.namespace, page_size=2)
    seen = [await anext(pages)]
    await maps.delete("e")
    await maps.create("f")

    seen += [page async for page in pages]

    assert [[decode(item).name for item in page.items] for page in seen] == [["a", "b"], ["c", "d"], ["e"]]


async def test_a_page_that_fails_once_is_asked_for_again(connect, proxy, maps):
    await maps.create(*"abc")
    fault = proxy.inject(refuse(503), when=later_page)
    assert await paged_names(await connect(), maps.namespace) == [["a", "b"], ["c"]]
    assert fault.hits == 1


@pytest.mark.parametrize(
    "when", [pytest.param(lambda _: True, id="first"), pytest.param(later_page, id="later")]
)
@pytest.mark.parametrize(
    ("fault", "error"),
    [
        pytest.param(refuse(500), ApiError, id="500"),
        pytest.param(refuse(403), ApiError, id="403"),
        pytest.param(refuse(410), Gone, id="410"),
        pytest.param(lose_request, Unreachable, id="reset"),
        pytest.param(truncate, Unreachable, id="truncated"),
        pytest.param(reply(""), Unreachable, id="empty-200"),
        pytest.param(reply("<html>Sign in</html>"), Unreachable, id="html-200"),
        pytest.param(reply('{"metadata": {"resourceVersion": "5"}}'), Unreachable, id="no-items"),
    ],
)
async def test_a_failed_page_fails_the_list(connect, proxy, maps, fault, error, when):
    await maps.create(*"abc")
    proxy.inject(fault, when=when, times=None)
    with pytest.raises(error):
        await paged_names(await connect(attempts=1), maps.namespace)


async def test_an_unknown_kind_is_not_an_empty_list(client):
    with pytest.raises(NotFound):
        await client.list(Resource("example.com/v1", "widgets", "Widget"))


@pytest.mark.parametrize("code", [403, 404, 409])
async def test_a_refusal_is_freed_without_the_cycle_collector(connect, proxy, maps, code):
    client = await connect()
    proxy.inject(refuse(code))
    gc.disable()
    try:
        await client.raw.get(MAPS, maps.namespace, "a")
    except ApiError as error:
        seen, held = error.code, weakref.ref(error)
    finally:
        gc.enable()
    assert (seen, held()) == (code, None)


async def test_selectors_narrow_a_list(client, maps):
    await maps.create("a", "b")
    await maps.create("c", colour="blue")
    found = await client.list(MAPS, maps.namespace, labels="colour in (red,green)", fields="metadata.name!=a")
    assert names(found) == ["b"]


async def test_429_waits_as_long_as_the_server_asks(connect, proxy, maps):
    proxy.inject(refuse(429, retry_after=1))
    assert await (await connect()).list(MAPS, maps.namespace) == []
    first, second = proxy.seen()
    assert second.at - first.at >= 1


@pytest.mark.parametrize(("code", "attempts"), [(500, 3), (503, 3), (429, 3), (400, 1), (403, 1), (422, 1)])
async def test_only_transient_refusals_are_retried(connect, proxy, code, attempts):
    proxy.inject(refuse(code, "not\nnow"), times=None)
    with pytest.raises(ApiError, match=r"^not now$") as raised:
        await (await connect(attempts=3)).get(NAMESPACES, None, "default")
    assert (raised.value.code, len(proxy.seen())) == (code, attempts)


async def test_a_request_with_no_answer_times_out_and_is_retried(connect, proxy):
    proxy.inject(hang, times=2)
    with pytest.raises(Unreachable, match="no answer in time"):
        await (await connect(request=0.5, attempts=1)).get(NAMESPACES, None, "default")
    assert await (await connect(request=0.5)).find(NAMESPACES, None, "default")


async def test_an_answer_that_is_not_json_is_one_of_our_errors(connect, proxy):
    proxy.inject(reply("<html>Sign in</html>"))
    with pytest.raises(KubeError, match="not JSON"):
        await (await connect()).get(NAMESPACES, None, "default")


async def test_the_burst_is_free_and_the_rest_is_paced(connect):
    client = await connect(qps=20, burst=5)
    await asyncio.gather(*(client.get(NAMESPACES, None, "default") for _ in range(5)))
    assert client.transport.limit.waited == 0

    started = time.monotonic()
    await asyncio.gather(*(client.get(NAMESPACES, None, "default") for _ in range(15)))
    assert time.monotonic() - started >= (15 - 5) / 20
    assert client.transport.limit.waited > 0


async def test_a_delete_spares_a_successor(client, maps):
    [old] = await maps.create("a")
    assert await client.delete(MAPS, maps.namespace, "a", uid=old.uid)
    assert not await client.delete(MAPS, maps.namespace, "a", uid=old.uid)
    await maps.create("a")
    with pytest.raises(Conflict):
        await client.delete(MAPS, maps.namespace, "a", uid=old.uid)
    assert await maps.names() == ["a"]


@pytest.mark.parametrize("name", ["", ".", ".."])
async def test_a_delete_without_a_real_name_is_not_sent_to_the_collection(client, maps, name):
    await maps.create("a")
    with pytest.raises(KubeError, match="not a valid name"):
        await client.delete(MAPS, maps.namespace, name)
    assert await maps.names() == ["a"]


async def test_each_kind_of_patch_is_understood(client, maps):
    await client.apply(MAPS, maps.body("a") | {"data": {"applied": "1"}})
    await client.patch(MAPS, maps.namespace, "a", {"data": {"merge": "1"}})
    await client.patch(MAPS, maps.namespace, "a", {"data": {"strategic": "1"}}, kind="strategic")
    operations = [{"op": "add", "path": "/data/json", "value": "1"}]
    patched = await client.patch(MAPS, maps.namespace, "a", operations, kind="json")
    assert patched["data"].keys() == {"applied", "merge", "strategic", "json"}
