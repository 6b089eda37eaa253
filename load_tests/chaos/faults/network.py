"""Faults between the controller and the API server. None ends before it has struck a request."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from functools import partial
from random import Random

import aiohttp
from aiohttp import web

from load_tests.chaos import proxy
from load_tests.chaos.faults.strike import Fault, Strike
from load_tests.chaos.gateway import is_write
from load_tests.chaos.proxy import Exchange
from load_tests.chaos.stage import Stage
from load_tests.chaos.workload import Edit, Service

LAG_SECONDS = 1.0


@contextlib.asynccontextmanager
async def _injected(
    stage: Stage, fault: proxy.Fault, when: Callable[[Exchange], object]
) -> AsyncIterator[None]:
    injection = stage.gateway.inject(fault, when=when, times=None)
    try:
        yield
        if not injection.hits:
            await stage.start_probe()
        await stage.wait_for("a request to strike", lambda: injection.hits)
    finally:
        injection.undo()


def _is_watch(exchange: Exchange) -> bool:
    return exchange.verb == "watch"


async def expire_watches(stage: Stage, strike: Strike) -> None:
    async with _injected(stage, proxy.expire, _is_watch):
        stage.gateway.cut_watches()
        await asyncio.sleep(strike.between(0.2, 1))


async def silence_watches(stage: Stage, _: Strike) -> None:
    await stage.wait_for("a watch", lambda: stage.gateway.seen("watch", "rolesets"))
    stage.gateway.mute_watches()


async def delay_watches(stage: Stage, strike: Strike) -> None:
    """Children's events come late after a reconnect, while their owners' changes bring new passes."""

    async def lag(exchange: Exchange) -> web.StreamResponse:
        exchange.lag = LAG_SECONDS
        return await exchange.forward()

    slow = Random(strike.dice).choice((("pods",), ("pods", "podsets"), ("pods", "podsets", "rolesets")))
    async with _injected(stage, lag, lambda each: _is_watch(each) and each.resource in slow):
        stage.gateway.cut_watches()
        await stage.start_probe()
        await asyncio.sleep(strike.between(2, 4) * LAG_SECONDS)
    for exchange in stage.gateway.seen("watch"):
        exchange.lag = 0


async def refuse(codes: tuple[int, ...], stage: Stage, strike: Strike) -> None:
    """Half of all requests."""
    random = Random(strike.dice)

    async def fault(exchange: Exchange) -> web.StreamResponse:
        code = random.choice(codes)
        # A gateway that times out does not know that the server went on.
        if code == 504 and is_write(exchange):
            async with exchange.upstream() as answer:
                await answer.read()
        return await proxy.refuse(code, retry_after=1 if code == 429 else None)(exchange)

    async with _injected(stage, fault, lambda _: random.random() < 0.5):
        await asyncio.sleep(strike.between(1, 3))


async def lose_answers(stage: Stage, strike: Strike) -> None:
    random = Random(strike.dice)
    async with _injected(stage, proxy.lose_response, lambda each: is_write(each) and random.random() < 0.7):
        await asyncio.sleep(strike.between(1, 3))


async def expire_credentials(stage: Stage, _: Strike) -> None:
    before = stage.gateway.unauthorized
    stage.gateway.expire_credentials()
    stage.gateway.cut_watches()
    await stage.wait_for("a request with the old token", lambda: stage.gateway.unauthorized > before)


async def cut_renewals(stage: Stage, strike: Strike) -> None:
    """Requests about Leases hang, and all others pass. Work arrives once the Leases have run out."""
    async with _injected(stage, proxy.hang, lambda each: each.resource == "leases"):
        await asyncio.sleep(1.1 * stage.pace.lease)
        await stage.start_probe()
        await asyncio.sleep(strike.between(0.2, 0.5))


async def delay_delete(stage: Stage, _: Strike) -> None:
    """A delete's connection breaks, its retry succeeds, and the first arrives when a namesake is ready."""
    held: list[Exchange] = []

    async def hold(exchange: Exchange) -> web.StreamResponse:
        held.append(exchange)
        return exchange.cut()

    large = Service(stage.extra_name("namesake"), strategy="InPlaceUpdate", replicas=1, roles=(0, 2))
    small = replace(large, roles=(0, 1))

    def is_ours(exchange: Exchange) -> bool:
        name = exchange.request.path.rpartition("/")[2]
        return name.startswith(f"{large.name}-") and name.endswith("-1")

    await stage.edit(Edit("create", large))
    await stage.converged(large)
    injection = stage.gateway.inject(hold, "delete", "pods", is_ours)
    for service in (small, large):
        await stage.edit(Edit("resize", service))
        await stage.converged(service)
    injection.undo()
    for exchange in held:
        while not await _deliver(exchange):
            await asyncio.sleep(0.1)
    await stage.edit(Edit("delete", large))


async def _deliver(exchange: Exchange) -> bool:
    with contextlib.suppress(aiohttp.ClientError):
        async with exchange.upstream() as answer:
            return answer.ok or answer.status in (404, 409)
    return False


WATCHES: dict[str, Fault] = {
    "watch-410": expire_watches,
    "silent-watch": silence_watches,
    "stale-watch": delay_watches,
}
CALLS: dict[str, Fault] = {
    "http-429": partial(refuse, (429,)),
    "http-5xx": partial(refuse, (500, 503, 504)),
    "lost-answer": lose_answers,
    "expired-credentials": expire_credentials,
    "cut-renewals": cut_renewals,
    "late-delete": delay_delete,
}
