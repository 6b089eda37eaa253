"""HTTP to the API server: rate limit, timeouts, credentials and retries.

Requests go through aiohttp directly, because kubernetes-asyncio's generated methods cost several
times the CPU and have no timeouts. Watches have a pool of their own, so writes cannot starve them.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import cache, lru_cache, partial
from urllib.parse import urlencode

import aiohttp
from yarl import URL

from reconciler.kube.access import Access, Timeouts
from reconciler.kube.auth.proxies import NO_ANSWER, cause_of, session_through, through
from reconciler.kube.concurrency import WIDEST, ConcurrencyLimit
from reconciler.kube.credentials import Credentials
from reconciler.kube.errors import ApiError, KubeError, Unreachable, refusal
from reconciler.kube.retry import retry_transient

JSON = "application/json"
# A query or headers, if there are any.
Pairs = Mapping[str, str] | None


def _url(server: str, path: str, params: Pairs) -> URL:
    """`path` is quoted already. Left to aiohttp, each URL would be parsed and quoted three times."""
    query = _query(tuple(params.items())) if params else ""
    return URL(f"{_encoded(server)}{path}{query}", encoded=True)


@lru_cache(maxsize=4)
def _encoded(server: str) -> str:
    try:
        return str(URL(server)).removesuffix("/")
    except ValueError as error:
        raise aiohttp.InvalidURL(server) from error


@lru_cache(maxsize=32)
def _query(params: tuple[tuple[str, str], ...]) -> str:
    return f"?{urlencode(params)}"


@cache
def _timeout(total: float, connect: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=total, sock_connect=connect)


class TokenBucket:
    """The client-side rate limit. Callers are served in the order they arrive."""

    def __init__(self, qps: float, burst: int) -> None:
        self._qps, self._burst = qps, float(burst)
        self._tokens, self._at = float(burst), time.monotonic()
        self.waited = 0.0

    async def take(self) -> None:
        now = time.monotonic()
        self._tokens = min(self._burst, self._tokens + (now - self._at) * self._qps) - 1
        self._at = now
        if self._tokens < 0:
            wait = -self._tokens / self._qps
            self.waited += wait
            await asyncio.sleep(wait)


class Transport:
    """One client's HTTP connections to the API server, through which all its requests go."""

    def __init__(self, access: Access, timeouts: Timeouts) -> None:
        self.timeouts = timeouts
        self.limit = TokenBucket(access.qps, access.burst)
        # Requests made, by verb and status code; code 0 is no answer.
        self.requests: Counter[tuple[str, int]] = Counter()
        self._credentials = Credentials(access)
        # By proxy, which a kubeconfig may change while we run, and by whether they are for watches.
        self._sessions: dict[tuple[URL | None, bool], aiohttp.ClientSession] = {}
        self._closed = True
        self._agent = "stormray"
        self._may_write: Callable[[], None] | None = None
        # Requests queue here and not inside aiohttp, where the wait would count against their timeout.
        self.concurrency = ConcurrencyLimit()

    def act_as(self, identity: str, may_write: Callable[[], None]) -> None:
        """`identity` shows in audit logs. `may_write` raises to stop a write that is about to be sent."""
        self._agent, self._may_write = f"stormray/{identity}", may_write

    async def open(self) -> None:
        await self._credentials.current()
        self._sessions, self._closed = {}, False

    def _session(self, proxy: URL | None, watch: bool) -> aiohttp.ClientSession:
        if self._closed:
            raise RuntimeError("the client is not open")
        if (proxy, watch) not in self._sessions:
            tracing = aiohttp.TraceConfig()
            tracing.on_request_headers_sent.append(self._about_to_send)
            tracing.on_request_chunk_sent.append(self._about_to_send)
            self._sessions[proxy, watch] = session_through(
                proxy,
                0 if watch else WIDEST,
                headers={"User-Agent": self._agent},
                cookie_jar=aiohttp.DummyCookieJar(),
                read_bufsize=1 << 20,
                trace_configs=[tracing] if self._may_write and not watch else None,
            )
        return self._sessions[proxy, watch]

    async def _about_to_send(
        self,
        _: object,
        __: object,
        sending: aiohttp.TraceRequestHeadersSentParams | aiohttp.TraceRequestChunkSentParams,
    ) -> None:
        """Despite their names, both hooks run before the first byte: after connecting, and for each retry.

        A request with a body may go out a turn of the event loop after the first, which can take long.
        """
        if self._may_write and sending.method != "GET":
            self._may_write()

    async def close(self) -> None:
        self._closed = True
        for session in self._sessions.values():
            await session.close()

    async def request(
        self, method: str, path: str, params: Pairs = None, body: bytes | None = None, headers: Pairs = None
    ) -> bytes:
        """A request that is safe to repeat, retried on transient failures."""
        return await self.retried(partial(self.once, method, path, params, body, headers))

    async def retried(self, attempt: Callable[[], Awaitable[bytes]]) -> bytes:
        return await retry_transient(attempt, self.timeouts.attempts)

    async def once(
        self,
        method: str,
        path: str,
        params: Pairs = None,
        body: bytes | None = None,
        headers: Pairs = None,
        before_write: Callable[[], None] | None = None,
    ) -> bytes:
        """One attempt at a request, within the rate and concurrency limits. `before_write` may stop it."""
        await self.limit.take()
        timeout = _timeout(self.timeouts.request, self.timeouts.connect)
        async with self.concurrency:
            if before_write:
                before_write()
            async with self._exchange(method, path, params, body, headers, timeout) as response:
                return await response.read()

    async def lines(
        self, path: str, params: Mapping[str, str], headers: Pairs = None
    ) -> AsyncGenerator[list[bytes], None]:
        """A watch, as batches of whole lines."""
        await self.limit.take()
        limits = self.timeouts
        params = {**params, "watch": "true", "timeoutSeconds": str(max(1, round(limits.watch)))}
        timeout = aiohttp.ClientTimeout(connect=limits.connect, sock_read=limits.watch + limits.grace)
        async with self._exchange("WATCH", path, params, None, headers, timeout) as response:
            rest = b""
            async for chunk in response.content.iter_any():
                *whole, rest = (rest + chunk).split(b"\n")
                yield whole

    @asynccontextmanager
    async def _exchange(
        self,
        verb: str,
        path: str,
        params: Pairs,
        body: bytes | None,
        headers: Pairs,
        timeout: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        watch = verb == "WATCH"
        identity = await self._credentials.current()
        try:
            for may_renew in (True, False):
                sent = {"Accept": JSON, "Content-Type": JSON, **(headers or {})}
                async with self._session(identity.proxy, watch).request(
                    "GET" if watch else verb,
                    _url(identity.server, path, params),
                    data=body,
                    headers=[*sent.items(), *identity.headers],
                    ssl=identity.tls,
                    timeout=timeout,
                    allow_redirects=False,
                ) as response:
                    self.requests[verb, response.status] += 1
                    if response.status < 300:
                        yield response
                        return
                    answer = await response.read()
                if response.status != 401:
                    # Held in a variable, it would form a cycle that keeps every caller's frame alive.
                    raise refusal(response.status, answer, response.headers.get("Retry-After"))
                if may_renew:
                    identity = await self._credentials.renew(identity)
            message = f"the API server at {identity.server} refused the credentials"
            raise ApiError(401, "Unauthorized", message)
        except aiohttp.InvalidURL as error:
            raise KubeError(f"the kubeconfig's server address {identity.server!r} is not a URL") from error
        except NO_ANSWER as error:
            self.requests[verb, 0] += 1
            where = identity.server + through(identity.proxy)
            raise Unreachable(f"cannot reach the API server at {where}: {cause_of(error)}") from error
