"""A proxy on loopback in front of the sandbox's API server, which fails requests to order.

async with FaultProxy(sandbox) as proxy:
    proxy.inject(refuse(503), verb="create", resource="pods", times=2)
    async with Client(proxy.access) as client: ...
"""

import asyncio
import contextlib
import json
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import aiohttp
import yaml
from aiohttp import web

from reconciler.kube.access import Access
from stormray.sandbox import Sandbox


@dataclass(eq=False)
class Exchange:
    """One request, and the means to answer it."""

    proxy: "FaultProxy"
    request: web.BaseRequest
    query: dict[str, str]
    body: bytes
    at: float = field(default_factory=time.monotonic)
    # A muted response stays open and sends nothing more.
    muted: bool = False
    # Seconds for which each part of the response is held back.
    lag: float = 0.0
    # Sent to the server in place of the client's.
    authorization: str = ""

    @property
    def resource(self) -> str:
        return "".join(self._target()[:1])

    @property
    def verb(self) -> str:
        if self.request.method != "GET":
            return {"POST": "create", "PUT": "update"}.get(self.request.method, self.request.method.lower())
        return "watch" if self.query.get("watch") else "get" if len(self._target()) > 1 else "list"

    def _target(self) -> list[str]:
        parts = self.request.path.strip("/").split("/")
        parts = parts[2:] if parts[0] == "api" else parts[3:]
        return parts[2:] if len(parts) > 2 and parts[0] == "namespaces" else parts

    @contextlib.asynccontextmanager
    async def upstream(self) -> AsyncIterator[aiohttp.ClientResponse]:
        names = ("Accept", "Authorization", "Content-Type", "User-Agent")
        headers = {name: self.request.headers[name] for name in names if name in self.request.headers}
        if self.authorization:
            headers["Authorization"] = self.authorization
        url = self.proxy.sandbox.server + self.request.rel_url.raw_path
        async with self.proxy.http.request(
            self.request.method, url, params=self.query, data=self.body, headers=headers
        ) as answer:
            self.proxy.answered(self, answer.status)
            yield answer

    async def forward(self) -> web.StreamResponse:
        async with self.upstream() as answer:
            names = ("Content-Type", "Retry-After")
            headers = {name: answer.headers[name] for name in names if name in answer.headers}
            response = web.StreamResponse(status=answer.status, headers=headers)
            with contextlib.suppress(ConnectionError):
                await response.prepare(self.request)
                async for chunk in answer.content.iter_any():
                    if self.lag:
                        await asyncio.sleep(self.lag)
                    if not self.muted:
                        await response.write(chunk)
        return await hang(self) if self.muted else response

    def cut(self) -> web.StreamResponse:
        if self.request.transport is not None:
            self.request.transport.abort()
        return web.Response()


Fault = Callable[[Exchange], Awaitable[web.StreamResponse]]


def refuse(code: int, message: str = "injected fault", retry_after: int | None = None) -> Fault:
    status = {"kind": "Status", "status": "Failure", "code": code, "message": message}
    return reply(json.dumps(status), code, {} if retry_after is None else {"Retry-After": str(retry_after)})


def reply(text: str, code: int = 200, headers: dict[str, str] | None = None) -> Fault:
    async def fault(_: Exchange) -> web.StreamResponse:
        return web.Response(text=text, status=code, headers=headers)

    return fault


def rewrite(**query: str) -> Fault:
    async def fault(exchange: Exchange) -> web.StreamResponse:
        exchange.query |= query
        return await exchange.forward()

    return fault


def hold(until: asyncio.Event) -> Fault:
    async def fault(exchange: Exchange) -> web.StreamResponse:
        await until.wait()
        return await exchange.forward()

    return fault


async def expire(_: Exchange) -> web.StreamResponse:
    """Ends a watch as the API server does when its version is too old: with a 410 inside an HTTP 200."""
    status = {"kind": "Status", "status": "Failure", "code": 410, "reason": "Expired"}
    return web.Response(text=json.dumps({"type": "ERROR", "object": status}) + "\n")


async def hang(_: Exchange) -> web.StreamResponse:
    return await asyncio.Future()


async def lose_request(exchange: Exchange) -> web.StreamResponse:
    return exchange.cut()


async def lose_response(exchange: Exchange) -> web.StreamResponse:
    async with exchange.upstream() as answer:
        await answer.read()
    return exchange.cut()


async def truncate(exchange: Exchange) -> web.StreamResponse:
    """Half of the body, in a response that is complete as far as HTTP can tell."""
    async with exchange.upstream() as answer:
        body = await answer.read()
    return web.Response(body=body[: len(body) // 2], status=answer.status, content_type="application/json")


@dataclass
class Injection:
    """A fault that is applied to matching requests, and how many it has hit."""

    fault: Fault
    matches: Callable[[Exchange], object]
    times: float
    hits: int = 0

    def undo(self) -> None:
        self.times = 0


class FaultProxy:
    """The proxy. `kubeconfig` and `access` lead through it, as the sandbox's controller user."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.tls.load_cert_chain(sandbox.folder / "server.crt", sandbox.folder / "server.key")
        self._exchanges: list[Exchange] = []
        self._injections: list[Injection] = []

    async def __aenter__(self) -> Self:
        trust = ssl.create_default_context(cafile=self.sandbox.folder / "server.crt")
        self.http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=trust, limit=0), timeout=aiohttp.ClientTimeout()
        )
        server = web.Server(self._handle, handler_cancellation=True)
        make_request = server.request_factory

        def announce(*parts: Any) -> web.BaseRequest:
            request = make_request(*parts)
            self.arrived(Exchange(self, request, dict(request.query), b""))
            return request

        server.request_factory = announce
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self.tls).start()
        port = self._runner.addresses[0][1]
        self.server = f"https://127.0.0.1:{port}"
        self.kubeconfig = self.write_kubeconfig(f"proxy-{port}")
        self.access = Access(kubeconfig=self.kubeconfig)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()
        await self.http.close()

    def write_kubeconfig(self, name: str, token: str = "") -> str:
        """Replaces the file in one step, so that a client never reads half of it."""
        config = yaml.safe_load(Path(self.sandbox.controller_kubeconfig).read_text())
        config["clusters"][0]["cluster"]["server"] = self.server
        if token:
            config["users"][0]["user"]["token"] = token
        draft = self.sandbox.folder / f"{name}.draft"
        draft.touch(0o600)
        draft.write_text(yaml.safe_dump(config))
        return str(draft.replace(draft.with_suffix(".kubeconfig")))

    def inject(
        self,
        fault: Fault,
        verb: str | None = None,
        resource: str | None = None,
        when: Callable[[Exchange], object] = lambda _: True,
        times: int | None = 1,
    ) -> Injection:
        """Applies `fault` to the next `times` matching requests, or with None to all of them."""
        injection = Injection(
            fault,
            lambda each: verb in (None, each.verb) and resource in (None, each.resource) and when(each),
            float("inf") if times is None else times,
        )
        self._injections.append(injection)
        return injection

    def seen(self, verb: str | None = None, resource: str | None = None) -> list[Exchange]:
        return [
            each
            for each in self._exchanges
            if verb in (None, each.verb) and resource in (None, each.resource)
        ]

    def mute_watches(self, resource: str | None = None) -> None:
        """The watches that are open now go silent, without closing."""
        for exchange in self.seen("watch", resource):
            exchange.muted = True

    def cut_watches(self, resource: str | None = None) -> None:
        for exchange in self.seen("watch", resource):
            exchange.cut()

    def arrived(self, head: Exchange) -> None:
        """For subclasses: a request without its body. It is never served if its client hangs up at once."""

    def answered(self, exchange: Exchange, status: int) -> None:
        """For subclasses: the server has answered, and the client does not know yet."""

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        exchange = Exchange(self, request, dict(request.query), await request.content.read())
        self._exchanges.append(exchange)
        try:
            # A connection that was still being made outlives the server's shutdown.
            return exchange.cut() if self.http.closed else await self._serve(exchange)
        except aiohttp.ClientError:  # The server is down, and the client should find the same.
            return exchange.cut()

    async def _serve(self, exchange: Exchange) -> web.StreamResponse:
        for injection in self._injections:
            if injection.hits < injection.times and injection.matches(exchange):
                injection.hits += 1
                return await injection.fault(exchange)
        return await exchange.forward()
