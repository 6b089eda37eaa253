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

from load_tests.chaos.checks import outcome
from load_tests.chaos.checks.observer import Observer, Violation
from load_tests.chaos.gateway import Gateway
from load_tests.chaos.jobs import MOST_SHARDS, ControllerJobs
from load_tests.chaos.webhook import MIRROR, mirroring
from load_tests.chaos.workload import CRASHING, NAMESPACE, NODES, ChaosService, Edit
from reconciler.kube.errors import ApiError, KubeError, is_transient
from reconciler.kube.resources import ROLESCALERS, STORMSERVICES
from stormray.sandbox import Sandbox

POLL_SECONDS = 0.05
# Pods take this long to start, so that a rollout is still under way when a fault strikes.
START_SECONDS = 0.3
# So that the moves of two services overlap.
MAX_MOVES = 2

T = TypeVar("T")


@dataclass(frozen=True)
class ChaosTiming:
    """The controller's timing flags, and the suite's own timeout, in seconds."""

    lease: int = 3
    node_grace: int = 2
    watch_timeout: int = 3
    repair_after: int = 2
    # How long anything may take to come right.
    timeout: float = 90.0

    @property
    def flags(self) -> list[str]:
        return [
            *("--lease-duration", str(self.lease), "--node-grace", str(self.node_grace)),
            *("--watch-timeout", str(self.watch_timeout), "--placement-deadline", str(self.lease)),
            *("--repair-after", str(self.repair_after), "--max-moves", str(MAX_MOVES)),
        ]


class Violated(Exception):
    """Ends a seed at a violation. The observer holds the details."""


class ChaosEnvironment:
    """One seed's sandbox, proxy, jobs and observer, with the means to edit services and to wait."""

    def __init__(
        self,
        sandbox: Sandbox,
        gateway: Gateway,
        jobs: ControllerJobs,
        observer: Observer,
        timing: ChaosTiming,
    ) -> None:
        self.sandbox, self.gateway, self.jobs, self.observer, self.timing = (
            sandbox,
            gateway,
            jobs,
            observer,
            timing,
        )
        self.cluster = observer.cluster
        # Each service that should exist, by name.
        self.wanted: dict[str, ChaosService] = {}
        self._extras = 0

    async def edit(self, edit: Edit) -> None:
        client, service = self.sandbox.client, edit.service
        if edit.verb == "delete":
            del self.wanted[service.name]
            await self.retrying(partial(client.delete, STORMSERVICES, NAMESPACE, service.name))
        elif edit.count is not None:
            self.wanted[service.name], patch = service, {"spec": {"replicas": edit.count}}
            await self.retrying(
                partial(client.patch, ROLESCALERS, NAMESPACE, service.scaler_name, patch, "scale")
            )
        else:
            self.wanted[service.name] = service
            await self.retrying(partial(client.apply, STORMSERVICES, service.manifest(), "chaos"))

    async def retrying(self, request: Callable[[], Awaitable[T]]) -> T:
        """The suite's own requests outlast an API server that is down or still starting."""
        deadline = time.monotonic() + self.timing.timeout
        while True:
            try:
                return await request()
            except KubeError as error:
                starting = isinstance(error, ApiError) and error.code in (403, 404)
                if not (starting or is_transient(error)) or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(POLL_SECONDS)

    async def until(
        self,
        problems: Callable[[], Iterable[Violation] | Awaitable[Iterable[Violation]]],
        interval: float = POLL_SECONDS,
    ) -> None:
        """Waits until there are none. Those that outlast the timeout are violations."""
        deadline = time.monotonic() + self.timing.timeout
        while True:
            found = problems()
            if not (left := list(await found if inspect.isawaitable(found) else found)):
                return
            if time.monotonic() > deadline:
                self.observer.violations += left
                raise Violated
            await asyncio.sleep(interval)

    async def wait_for(self, what: str, find: Callable[[], T | None], interval: float = POLL_SECONDS) -> T:
        found: list[T] = []

        def problems() -> list[Violation]:
            found.extend(filter(None, [find()]))
            return [] if found else [Violation("convergence", f"waited in vain for {what}")]

        await self.until(problems, interval)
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

    async def converged(self, service: ChaosService) -> None:
        await self.until(lambda: outcome.unconverged(self.cluster, {service.name: service}))

    def unconverged(self) -> list[Violation]:
        """What keeps the services from being as they should, or else the promise from being kept."""
        return list(outcome.unconverged(self.cluster, self.wanted)) or list(outcome.unkept(self.cluster))

    def extra_name(self, prefix: str) -> str:
        self._extras += 1
        return f"{prefix}-{self._extras}"

    async def start_probe(self) -> ChaosService:
        """A new service that needs every actor: it is planned, and has a one-pod RoleSet on each shard."""
        probe = ChaosService(self.extra_name("probe"), "rack", replicas=MOST_SHARDS, roles=(1,))
        await self.edit(Edit("create", probe))
        return probe


@contextlib.asynccontextmanager
async def chaos_environment(
    observer: Observer, timing: ChaosTiming, shards: int
) -> AsyncIterator[ChaosEnvironment]:
    """The body is cancelled at the first violation, or if a part of the environment dies."""
    async with (
        # A fault can cut a deletion off halfway. Kubernetes' pod collector finishes that of an unbound pod.
        Sandbox(NODES, crds=True, journal=True, controllers=["pod-garbage-collector-controller"]) as sandbox,
        Gateway(sandbox, observer.violations) as gateway,
        mirroring(sandbox),
    ):
        jobs = ControllerJobs(gateway, timing.flags, shards)
        sandbox.kubelet.delay_start(START_SECONDS)
        for image in (CRASHING, MIRROR + CRASHING):
            sandbox.kubelet.crash_image(image)

        async def observe() -> None:
            async for change in sandbox.changes():
                observer.see(change, time.monotonic(), gateway.lag)

        async def stop_at_violation() -> None:
            while not observer.violations:
                await asyncio.sleep(POLL_SECONDS)
                for job in [job for job in jobs.kept if not job.running]:
                    observer.violations.append(Violation("crash", f"{job.name}: {await job.failure()}"))
            raise Violated

        try:
            async with asyncio.TaskGroup() as tasks:
                parts = (observe(), stop_at_violation(), gateway.keep_time(), sandbox.run_forever())
                background = [tasks.create_task(part) for part in parts]
                yield ChaosEnvironment(sandbox, gateway, jobs, observer, timing)
                for task in background:
                    task.cancel()
        finally:
            await jobs.close()
