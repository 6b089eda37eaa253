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
from load_tests.chaos.environment import ChaosEnvironment
from load_tests.chaos.faults.scheduled import FaultAction, ScheduledFault
from load_tests.chaos.gateway import is_write
from load_tests.chaos.proxy import Exchange
from load_tests.chaos.workload import ChaosService, Edit

LAG_SECONDS = 1.0


@contextlib.asynccontextmanager
async def _injected(
    env: ChaosEnvironment, fault: proxy.Fault, when: Callable[[Exchange], object]
) -> AsyncIterator[None]:
    injection = env.gateway.inject(fault, when=when, times=None)
    try:
        yield
        if not injection.hits:
            await env.start_probe()
        await env.wait_for("a request to strike", lambda: injection.hits)
    finally:
        injection.undo()


def _is_watch(exchange: Exchange) -> bool:
    return exchange.verb == "watch"


async def expire_watches(env: ChaosEnvironment, scheduled: ScheduledFault) -> None:
    async with _injected(env, proxy.expire, _is_watch):
        env.gateway.cut_watches()
        await asyncio.sleep(scheduled.between(0.2, 1))


async def silence_watches(env: ChaosEnvironment, _: ScheduledFault) -> None:
    await env.wait_for("a watch", lambda: env.gateway.seen("watch", "rolesets"))
    env.gateway.mute_watches()


async def delay_watches(env: ChaosEnvironment, scheduled: ScheduledFault) -> None:
    """Children's events come late after a reconnect, while their owners' changes bring new reconciles."""

    async def lag(exchange: Exchange) -> web.StreamResponse:
        exchange.lag = LAG_SECONDS
        return await exchange.forward()

    slow = Random(scheduled.seed).choice((("pods",), ("pods", "podsets"), ("pods", "podsets", "rolesets")))
    async with _injected(env, lag, lambda each: _is_watch(each) and each.resource in slow):
        env.gateway.cut_watches()
        await env.start_probe()
        await asyncio.sleep(scheduled.between(2, 4) * LAG_SECONDS)
    for exchange in env.gateway.seen("watch"):
        exchange.lag = 0


async def refuse(codes: tuple[int, ...], env: ChaosEnvironment, scheduled: ScheduledFault) -> None:
    """Half of all requests."""
    random = Random(scheduled.seed)

    async def fault(exchange: Exchange) -> web.StreamResponse:
        code = random.choice(codes)
        # A gateway that times out does not know that the server went on.
        if code == 504 and is_write(exchange):
            async with exchange.upstream() as answer:
                await answer.read()
        return await proxy.refuse(code, retry_after=1 if code == 429 else None)(exchange)

    async with _injected(env, fault, lambda _: random.random() < 0.5):
        await asyncio.sleep(scheduled.between(1, 3))


async def lose_answers(env: ChaosEnvironment, scheduled: ScheduledFault) -> None:
    random = Random(scheduled.seed)
    async with _injected(env, proxy.lose_response, lambda each: is_write(each) and random.random() < 0.7):
        await asyncio.sleep(scheduled.between(1, 3))


async def expire_credentials(env: ChaosEnvironment, _: ScheduledFault) -> None:
    before = env.gateway.unauthorized
    env.gateway.expire_credentials()
    env.gateway.cut_watches()
    await env.wait_for("a request with the old token", lambda: env.gateway.unauthorized > before)


async def cut_renewals(env: ChaosEnvironment, scheduled: ScheduledFault) -> None:
    """Requests about Leases hang, and all others pass. Work arrives once the Leases have run out."""
    async with _injected(env, proxy.hang, lambda each: each.resource == "leases"):
        await asyncio.sleep(1.1 * env.timing.lease)
        await env.start_probe()
        await asyncio.sleep(scheduled.between(0.2, 0.5))


async def delay_delete(env: ChaosEnvironment, _: ScheduledFault) -> None:
    """A delete's connection breaks, its retry succeeds, and the first arrives when a namesake is ready."""
    held: list[Exchange] = []

    async def hold(exchange: Exchange) -> web.StreamResponse:
        held.append(exchange)
        return exchange.cut()

    large = ChaosService(env.extra_name("namesake"), strategy="InPlaceUpdate", replicas=1, roles=(0, 2))
    small = replace(large, roles=(0, 1))

    def is_ours(exchange: Exchange) -> bool:
        name = exchange.request.path.rpartition("/")[2]
        return name.startswith(f"{large.name}-") and name.endswith("-1")

    await env.edit(Edit("create", large))
    await env.converged(large)
    injection = env.gateway.inject(hold, "delete", "pods", is_ours)
    for service in (small, large):
        await env.edit(Edit("resize", service))
        await env.converged(service)
    injection.undo()
    for exchange in held:
        while not await _deliver(exchange):
            await asyncio.sleep(0.1)
    await env.edit(Edit("delete", large))


async def _deliver(exchange: Exchange) -> bool:
    with contextlib.suppress(aiohttp.ClientError):
        async with exchange.upstream() as answer:
            return answer.ok or answer.status in (404, 409)
    return False


WATCHES: dict[str, FaultAction] = {
    "watch-410": expire_watches,
    "silent-watch": silence_watches,
    "stale-watch": delay_watches,
}
CALLS: dict[str, FaultAction] = {
    "http-429": partial(refuse, (429,)),
    "http-5xx": partial(refuse, (500, 503, 504)),
    "lost-answer": lose_answers,
    "expired-credentials": expire_credentials,
    "cut-renewals": cut_renewals,
    "late-delete": delay_delete,
}
