"""The server and the actors' processes of one replay."""

import asyncio
import contextlib
import os
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import aiohttp
from aiohttp import web
from msgspec import json

from load_tests.reference.installation import import_env
from load_tests.replay import actor
from load_tests.replay.actor import ActorConfig, ActorReading
from load_tests.replay.server import ReplayServer
from load_tests.replay.tape import Tape
from reconciler.kube.access import Access
from reconciler.runtime.config import Config

PLACEMENT = "placement"
POLL_SECONDS = 0.3
# Three times the default, since many busy actors share a few cores here. Stalls are measured instead.
LEASE_SECONDS = 36

Readings = dict[str, ActorReading]


class ReplayFailed(Exception):
    """The actors did not do the work, or did something else."""


class ReplayEnvironment:
    """The running server and actors, and the means to wait until the actors are idle."""

    def __init__(
        self, tape: Tape, server: ReplayServer, session: aiohttp.ClientSession, urls: dict[str, str]
    ) -> None:
        self.tape, self.server, self._session, self._urls = tape, server, session, urls
        # What `settled` is waiting for.
        self.awaited = ""

    async def settled(self, lacking: Callable[[Readings], str]) -> Readings:
        """Readings once `lacking` finds nothing to name, and no actor has worked since the last ones."""
        reconciles = None
        while True:
            readings = dict(zip(self._urls, await asyncio.gather(*map(self._read, self._urls)), strict=True))
            before, reconciles = reconciles, [each.each("reconciles_total") for each in readings.values()]
            self.awaited = _busy(readings) or lacking(readings)
            if not self.awaited and reconciles == before:
                return readings
            await asyncio.sleep(POLL_SECONDS)

    async def _read(self, name: str) -> ActorReading:
        try:
            async with self._session.get(f"{self._urls[name]}/reading", raise_for_status=True) as response:
                reading = json.decode(await response.read(), type=ActorReading)
        except aiohttp.ClientError as error:
            raise ReplayFailed(f"{name} does not answer: {error}") from error
        if reading.warnings:
            raise ReplayFailed(f"{name} logged: {reading.warnings[0]}")
        return reading


def _busy(readings: Readings) -> str:
    for name, reading in readings.items():
        if not reading.ready:
            return f"{name} to list the cluster"
        if name != PLACEMENT and (reading.metrics["queue_depth"] or reading.metrics["awaiting_placement"]):
            return f"{name} to empty its queue"
    return ""


@contextlib.asynccontextmanager
async def replay_environment(tape: Tape, shards: int) -> AsyncIterator[ReplayEnvironment]:
    async with contextlib.AsyncExitStack() as stack:
        kubeconfig = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stormray-")), "kubeconfig")
        # Waiting for a rate limit costs no CPU, so it would only make the replay longer.
        config = Config(Access(str(kubeconfig), qps=1e6), shards=shards, lease_seconds=LEASE_SECONDS)
        server, listener = ReplayServer(tape, config), stack.enter_context(_listener())
        kubeconfig.write_bytes(json.encode(_kubeconfig(_url(listener))))
        runner = web.ServerRunner(
            web.Server(server.handle, access_log=None, handler_cancellation=True), shutdown_timeout=0.1
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener).start()
        urls: dict[str, str] = {}
        for shard in (None, *range(shards)):
            with _listener() as own:
                urls[PLACEMENT if shard is None else f"shard-{shard}"] = _url(own)
                await stack.enter_async_context(
                    _process(ActorConfig(config, shard, own.fileno(), urls[PLACEMENT]))
                )
        session = await stack.enter_async_context(aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()))
        yield ReplayEnvironment(tape, server, session, urls)


@contextlib.asynccontextmanager
async def _process(settings: ActorConfig) -> AsyncIterator[None]:
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        "-P",
        "-m",
        actor.__name__,
        stdin=asyncio.subprocess.PIPE,
        env=os.environ | import_env(),
        pass_fds=[settings.descriptor],
        start_new_session=True,
    )
    assert process.stdin
    try:
        process.stdin.write(json.encode(settings) + b"\n")
        yield
    finally:
        process.stdin.close()
        await process.wait()


def _listener() -> socket.socket:
    return socket.create_server(("127.0.0.1", 0))


def _url(listener: socket.socket) -> str:
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


def _kubeconfig(url: str) -> dict[str, object]:
    return {
        "current-context": "replay",
        "contexts": [{"name": "replay", "context": {"cluster": "replay", "user": "replay"}}],
        "clusters": [{"name": "replay", "cluster": {"server": url}}],
        "users": [{"name": "replay", "user": {"token": "none"}}],
    }
