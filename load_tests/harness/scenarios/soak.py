"""Changes without a pause, to a fleet whose size stays the same, and how memory grows meanwhile."""

import asyncio
import itertools
import statistics
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from random import Random

from load_tests.harness import figures
from load_tests.harness.environment import TrialEnvironment
from load_tests.harness.meter import SAMPLE_SECONDS, metered
from load_tests.harness.scenarios.changes import settled_fleet
from load_tests.harness.workload import LoadService
from load_tests.results import Figure, Run, Sample
from reconciler.api.errors import StormrayError
from reconciler.kube.resources import PODS, STORMSERVICES

# How many services are being changed at any time.
AT_ONCE = 8
# The share of the duration in which caches and buffers may still fill.
WARM_UP = 1 / 3
FEWEST_SAMPLES = 12


async def soak(env: TrialEnvironment, run: Run) -> None:
    # Not those that room was made for, which might not get it again.
    fleet, duration = [each for each in await settled_fleet(env) if not each.hold], env.settings.duration
    churn = _Churn(env, run.seed)
    period = min(SAMPLE_SECONDS, duration / FEWEST_SAMPLES)
    async with metered(env, run, period) as meter:
        async with asyncio.TaskGroup() as tasks:
            for number in range(min(AT_ONCE, len(fleet))):
                tasks.create_task(churn.work(number, fleet[number::AT_ONCE], meter.began + duration))
        # With the last, it makes two after the warm-up however short that is.
        await meter.sample()
        await env.settle()
    if restarts := run.figures["actor_restarts"].value:
        raise StormrayError(
            f"the controller replaced {restarts:.0f} of its actors, which resets their memory"
        )
    changes = {"changes": churn.done.total()} | {f"changes {kind}": n for kind, n in churn.done.items()}
    grown = growth(run.samples, WARM_UP * duration, duration)
    run.figures = (
        {name: Figure(count, "changes", "higher") for name, count in changes.items()}
        | {f"memory_growth {name}": figures.mebibytes(size) for name, size in grown.items()}
        | run.figures
    )


def growth(samples: Sequence[Sample], start: float, end: float) -> dict[str, float]:
    """By process, how much a least-squares line through the samples from `start` to `end` rises.

    Later samples count only to make two: they are of a fleet that comes to rest, and would hide a leak.
    """
    warm = [each for each in samples if each.seconds >= start]
    kept = warm[:2] + [each for each in warm[2:] if each.seconds <= end]
    times = [each.seconds for each in kept]
    return {
        name: statistics.linear_regression(times, [each.memory_bytes[name] for each in kept]).slope
        * (end - start)
        for name in kept[0].memory_bytes
    }


class _Churn:
    """The changes. Each returns the service once it is whole again, at the size that it had."""

    def __init__(self, env: TrialEnvironment, seed: int) -> None:
        self._env, self._seed = env, seed
        # By worker, with the oldest first.
        self._doing: dict[int, str] = {}
        self.done: Counter[str] = Counter()

    async def work(self, number: int, services: list[LoadService], until: float) -> None:
        """Takes the kinds of change in turn, each to a random one of its own services."""
        chance = Random(f"{self._seed} {number}")
        kinds = {"scale": self._scale, "rollout": self._roll, "rename": self._rename, "pod": self._delete_pod}
        for kind, change in itertools.islice(itertools.cycle(kinds.items()), number, None):
            index = chance.randrange(len(services))
            self._doing[number] = f"{kind} of {services[index].name}"
            self._say()
            services[index] = await change(services[index], chance)
            self.done[kind] += 1
            del self._doing[number]
            self._say()
            if time.monotonic() >= until:
                return

    def _say(self) -> None:
        oldest = next(iter(self._doing.values()), "nothing")
        self._env.phase = f"waiting longest for {oldest}, after {self.done.total()} changes"

    async def _scale(self, service: LoadService, chance: Random) -> LoadService:
        await self._update(replace(service, groups=chance.randrange(service.groups)))
        return await self._update(service)

    async def _roll(self, service: LoadService, chance: Random) -> LoadService:
        return await self._update(replace(service, release=service.release + 1))

    async def _rename(self, service: LoadService, chance: Random) -> LoadService:
        """What the controller keeps by name or by UID, and does not let go of, then adds up."""
        env, new = self._env, replace(service, name=f"load-{chance.getrandbits(48):012x}")
        env.pods.expect([replace(service, groups=0)])
        await env.target.client.delete(STORMSERVICES, env.namespace, service.name)
        await self._whole(service)
        env.pods.forget(service.name)
        env.pods.expect([new])
        await env.contender.create([new])
        return await self._whole(new)

    async def _delete_pod(self, service: LoadService, chance: Random) -> LoadService:
        env, store = self._env, self._env.pods.store
        victim = chance.choice(sorted(store.by("service", service.name), key=lambda pod: pod.name))
        await env.target.client.delete(PODS, env.namespace, victim.name)
        await env.until(lambda: not (pod := store.get(env.namespace, victim.name)) or pod.uid != victim.uid)
        return await self._whole(service)

    async def _update(self, service: LoadService) -> LoadService:
        self._env.pods.expect([service])
        await self._env.contender.update([service])
        return await self._whole(service)

    async def _whole(self, service: LoadService) -> LoadService:
        await self._env.until(lambda: service.name not in self._env.pods.unmet)
        return service
