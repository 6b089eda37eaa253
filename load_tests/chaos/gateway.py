"""The suite's proxy. It gives each job credentials that can expire, and checks who makes each write."""

import asyncio
import secrets
import time
from collections import deque
from pathlib import Path

import msgspec
import yaml
from aiohttp import web

from load_tests.chaos.checks.leases import LeaseHistory
from load_tests.chaos.checks.observer import Violation
from load_tests.chaos.checks.room import trespass
from load_tests.chaos.proxy import Exchange, FaultProxy, refuse
from stormray.sandbox import Sandbox

TICK_SECONDS = 0.02


def is_write(exchange: Exchange) -> bool:
    """Of anything but a Lease."""
    return (
        exchange.request.method != "GET" and "dryRun" not in exchange.query and exchange.resource != "leases"
    )


def writer_of(exchange: Exchange) -> str:
    return exchange.request.headers.get("User-Agent", "").removeprefix("stormray/")


class Gateway(FaultProxy):
    """The proxy between every job and the API server."""

    def __init__(self, sandbox: Sandbox, violations: list[Violation]) -> None:
        super().__init__(sandbox)
        self.leases = LeaseHistory()
        self.writes = self.unauthorized = 0
        # By job, how many shards it has.
        self.shards: dict[str, int] = {}
        # By writer.
        self.last_write: dict[str, float] = {}
        self._violations = violations
        config = yaml.safe_load(Path(sandbox.controller_kubeconfig).read_text())
        self._authorization = f"Bearer {config['users'][0]['user']['token']}"
        self._tokens: dict[str, str] = {}
        self._ticks = deque([time.monotonic()], maxlen=8)

    def issue(self, job: str) -> str:
        """Expires the job's token, and returns the kubeconfig that now holds a new one."""
        self._tokens[job] = f"{job}.{secrets.token_hex(16)}"
        return self.write_kubeconfig(job, self._tokens[job])

    def expire_credentials(self) -> None:
        for job in self._tokens:
            self.issue(job)

    async def keep_time(self) -> None:
        """A request may have been waiting since a few turns of the loop ago, however long those took."""
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self._ticks.append(time.monotonic())

    @property
    def lag(self) -> float:
        """For how long whatever this process is handling now may have been waiting."""
        return time.monotonic() - self._ticks[0]

    def arrived(self, head: Exchange) -> None:
        if is_write(head):
            self._judge(head)

    def answered(self, exchange: Exchange, status: int) -> None:
        stored = exchange.verb in ("create", "update") and status < 300 and "dryRun" not in exchange.query
        if stored and exchange.resource == "leases":
            lease = msgspec.json.decode(exchange.body)
            self.leases.stored(_job(exchange), lease, exchange.at, time.monotonic())

    async def _serve(self, exchange: Exchange) -> web.StreamResponse:
        try:
            if _token(exchange) != self._tokens.get(_job(exchange)):
                self.unauthorized += 1
                return await refuse(401, "Unauthorized")(exchange)
            exchange.authorization = self._authorization
            return await super()._serve(exchange)
        finally:
            self._exchanges.remove(exchange)  # Only open ones are of use here.

    def _judge(self, exchange: Exchange) -> None:
        self.writes += 1
        job, writer = _job(exchange), writer_of(exchange)
        self.last_write[writer] = exchange.at
        if objection := self.leases.objection(job, writer, self._ticks[0]):
            write = f"{exchange.request.method} {exchange.request.path}"
            self._violations.append(Violation("lease", f"{writer} of {job} sent {write} {objection}"))
        elif (exchange.verb, exchange.resource) == ("delete", "rolesets"):
            *_, namespace, _, name = exchange.request.path.split("/")
            if objection := trespass(namespace, name, self.leases.shard_of(writer), self.shards[job]):
                self._violations.append(Violation("shard", objection))


def _token(exchange: Exchange) -> str:
    return exchange.request.headers.get("Authorization", "").removeprefix("Bearer ")


def _job(exchange: Exchange) -> str:
    return _token(exchange).partition(".")[0]
