"""CPU and memory of every process over a long run, in which an actor may be replaced."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator

from load_tests.harness import figures
from load_tests.harness.controller import ControllerReading
from load_tests.harness.environment import TrialEnvironment
from load_tests.harness.processes import usage_of
from load_tests.results import ANONYMOUS, TREE, Figure, Run, Sample, Usage
from load_tests.targets.target import alongside

# About as often as Prometheus would. Answering costs the actors CPU.
SAMPLE_SECONDS = 15.0


class ActorTotals:
    """What the actors have used since a first reading, across the resets of their counters."""

    def __init__(self, first: ControllerReading) -> None:
        self._last = first
        # Memory and caches are those of the latest reading.
        self.actors: dict[str, Usage] = {}
        self.restarts: Counter[str] = Counter()

    def add(self, reading: ControllerReading) -> None:
        replaced = Counter(reading.restarts) - Counter(self._last.restarts)
        self.restarts += replaced
        for name, now in reading.actors.items():
            before = self._last.actors.get(name, Usage()).cpu_seconds
            used = now.cpu_seconds - (0 if replaced[name] or now.cpu_seconds < before else before)
            total = self.actors.get(name, Usage()).cpu_seconds + used
            self.actors[name] = Usage(total, now.memory_bytes, now.cached)
        self._last = reading


class Meter:
    """Samples the controller into a run, and knows the counts at which that run began."""

    def __init__(self, env: TrialEnvironment, run: Run, first: ControllerReading) -> None:
        self._env, self._run, self._totals = env, run, ActorTotals(first)
        self._programs = env.target.processes()
        self._used = usage_of(self._programs)
        self._created, self._deleted = len(env.pods.created), len(env.pods.deleted)
        self.began = time.monotonic()

    async def sample(self) -> None:
        self._totals.add(reading := await self._env.usage())
        memory = {name: each.memory_bytes for name, each in reading.actors.items()}
        if tree := self._env.tree_memory():
            memory |= {TREE: tree, ANONYMOUS: self._env.anonymous_memory()}
        self._run.samples.append(Sample(round(reading.at - self.began, 3), len(self._env.pods.store), memory))

    async def keep_sampling(self, period: float) -> None:
        while True:
            await self.sample()
            await asyncio.sleep(period)

    def record(self) -> None:
        run, pods, totals = self._run, self._env.pods, self._totals
        run.actors = totals.actors
        run.figures["pods_created"] = Figure(len(pods.created) - self._created, "pods", "neither")
        run.figures["pods_deleted"] = Figure(len(pods.deleted) - self._deleted, "pods", "neither")
        run.figures["actor_restarts"] = figures.count(totals.restarts.total(), "restarts")
        for name, times in totals.restarts.items():
            run.figures[f"actor_restarts {name}"] = figures.count(times, "restarts")
        for name, each in totals.actors.items():
            run.figures[f"cpu {name}"] = figures.seconds(each.cpu_seconds)
        for name in run.samples[-1].memory_bytes if run.samples else ():
            peak = max(each.memory_bytes.get(name, 0) for each in run.samples)
            run.figures[f"peak_memory {name}"] = figures.mebibytes(peak)
        for name, each in usage_of(self._programs).items():
            used = each.cpu_seconds - self._used.get(name, Usage()).cpu_seconds
            run.figures[f"other_cpu {name}"] = Figure(used, "s", "neither")
            run.figures[f"other_memory {name}"] = Figure(each.memory_bytes / figures.MIB, "MiB", "neither")


@contextlib.asynccontextmanager
async def metered(env: TrialEnvironment, run: Run, period: float = SAMPLE_SECONDS) -> AsyncIterator[Meter]:
    """A block that fails or times out still leaves in `run` what had been sampled."""
    meter = Meter(env, run, await env.usage())
    try:
        async with alongside(meter.keep_sampling(period)):
            yield meter
        await meter.sample()
    finally:
        meter.record()
