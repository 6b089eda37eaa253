"""Everything that one seed runs on, and the means by which faults act on it."""

import asyncio
import contextlib
import inspect
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import psutil

from load_tests.chaos import outcome
from load_tests.chaos.gateway import Gateway
from load_tests.chaos.jobs import MOST_SHARDS, Jobs
from load_tests.chaos.observer import Observer, Violation
from load_tests.chaos.webhook import MIRROR, mirroring
from load_tests.chaos.workload import CRASHING, NAMESPACE, TOPOLOGY, Edit, Service
from reconciler.kube.errors import ApiError, KubeError
from reconciler.kube.resources import STORMSERVICES
from reconciler.kube.transport import is_transient
from stormray.sandbox import Sandbox

POLL_SECONDS = 0.05
# Pods take this long to start, so that a rollout is still under way when a fault strikes.
START_SECONDS = 0.3

T = TypeVar("T")


@dataclass(frozen=True)
class Pace:
    lease: int = 3
    node_grace: int = 2
    watch_timeout: int = 3
    # How long anything may take to come right.
    patience: float = 90.0

    @property
    def flags(self) -> list[str]:
        return [
            *("--lease-duration", str(self.lease), "--node-grace", str(self.node_grace)),
            *("--watch-timeout", str(self.watch_timeout), "--placement-deadline", str(self.lease)),
        ]


class Violated(Exception):
    """The observer holds the details."""


class Stage:
    def __init__(
        self, sandbox: Sandbox, gateway: Gateway, jobs: Jobs, observer: Observer, pace: Pace
    ) -> None:
        self.sandbox, self.gateway, self.jobs, self.observer, self.pace = (
            sandbox,
            gateway,
            jobs,
            observer,
            pace,
        )
        self.world = observer.world
        # Each service that should exist, by name.
        self.wanted: dict[str, Service] = {}
        self._extras = 0

    async def edit(self, edit: Edit) -> None:
        client, service = self.sandbox.client, edit.service
        if edit.verb == "delete":
            del self.wanted[service.name]
            await self.insist(partial(client.delete, STORMSERVICES, NAMESPACE, service.name))
        else:
            self.wanted[service.name] = service
            await self.insist(partial(client.apply, STORMSERVICES, service.manifest(), "chaos"))

    async def insist(self, request: Callable[[], Awaitable[T]]) -> T:
        """The suite's own requests outlast an API server that is down or still starting."""
        deadline = time.monotonic() + self.pace.patience
        while True:
            try:
                return await request()
            except KubeError as error:
                starting = isinstance(error, ApiError) and error.code in (403, 404)
                if not (starting or is_transient(error)) or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(POLL_SECONDS)

    async def until(self, flaws: Callable[[], Iterable[Violation] | Awaitable[Iterable[Violation]]]) -> None:
        """Waits until there are none. Those that outlast the patience are violations."""
        deadline = time.monotonic() + self.pace.patience
        while True:
            found = flaws()
            if not (left := list(await found if inspect.isawaitable(found) else found)):
                return
            if time.monotonic() > deadline:
                self.observer.violations += left
                raise Violated
            await asyncio.sleep(POLL_SECONDS)

    async def wait_for(self, what: str, find: Callable[[], T | None]) -> T:
        found: list[T] = []

        def flaws() -> list[Violation]:
            found.extend(filter(None, [find()]))
            return [] if found else [Violation("convergence", f"waited in vain for {what}")]

        await self.until(flaws)
        return found[0]

    async def add_job(self) -> None:
        """Returns once it is past its checks of the cluster, because it rightly gives up if those fail."""
        job = await self.jobs.add()
        await self.wait_for(f"{job.name} to start", lambda: "serving /metrics" in job.log)

    async def process(self, part: str, number: int = 0) -> psutil.Process:
        """A process of the job that leads. `number` chooses among its shards."""

        def find() -> psutil.Process | None:
            job = self.jobs.leader
            return job.process(f"shard-{number % job.shards}" if part == "shard" else part) if job else None

        return await self.wait_for(f"a leading job's {part}", find)

    async def converged(self, service: Service) -> None:
        await self.until(lambda: outcome.unconverged(self.world, {service.name: service}))

    def extra_name(self, prefix: str) -> str:
        self._extras += 1
        return f"{prefix}-{self._extras}"

    async def start_probe(self) -> Service:
        """A new service that needs every actor: it is planned, and has a one-pod RoleSet on each shard."""
        probe = Service(self.extra_name("probe"), "rack", replicas=MOST_SHARDS, roles=(1,))
        await self.edit(Edit("create", probe))
        return probe


@contextlib.asynccontextmanager
async def staged(observer: Observer, pace: Pace, shards: int) -> AsyncIterator[Stage]:
    """The body is cancelled at the first violation, or if a part of the stage dies."""
    async with (
        Sandbox(TOPOLOGY.build(), crds=True, journal=True) as sandbox,
        Gateway(sandbox, observer.violations) as gateway,
        mirroring(sandbox),
    ):
        jobs = Jobs(gateway, pace.flags, shards)
        sandbox.kubelet.delay_start(START_SECONDS)
        for image in (CRASHING, MIRROR + CRASHING):
            sandbox.kubelet.crash_image(image)

        async def observe() -> None:
            async for change in sandbox.changes():
                observer.see(change)

        async def referee() -> None:
            while not observer.violations:
                await asyncio.sleep(POLL_SECONDS)
                for job in [job for job in jobs.kept if not job.running]:
                    observer.violations.append(Violation("crash", f"{job.name}: {await job.failure()}"))
            raise Violated

        try:
            async with asyncio.TaskGroup() as tasks:
                parts = (observe(), referee(), gateway.keep_time(), sandbox.run_forever())
                background = [tasks.create_task(part) for part in parts]
                yield Stage(sandbox, gateway, jobs, observer, pace)
                for task in background:
                    task.cancel()
        finally:
            await jobs.close()
