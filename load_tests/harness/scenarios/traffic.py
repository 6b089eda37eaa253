"""The scenario in which requests run while their pods are scaled in, rolled and moved."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from random import Random

from load_tests.harness import figures
from load_tests.harness.environment import TrialEnvironment
from load_tests.harness.traffic.fleet import SHAPE, ServedModel
from load_tests.harness.traffic.pods import ServingPod, decode_serving_pod
from load_tests.harness.traffic.requests import LOST, UNROUTED, Traffic
from load_tests.harness.workload import Manifests
from load_tests.results import LOST_REQUESTS, NO_DRAIN, Figure, Run
from load_tests.targets.target import alongside
from reconciler.api.keys import MOVE_REQUESTED
from reconciler.kube.cache.informer import Informer
from reconciler.kube.cache.store import Store
from reconciler.kube.resources import PODS, ROLESCALERS, ROLESETS, STORMSERVICES

Listener = Callable[[ServingPod | None, ServingPod | None, float], None]


async def traffic(env: TrialEnvironment, run: Run) -> None:
    longest, rate = env.settings.drain, env.settings.rate
    run.sizes |= {"drain_seconds": longest, "requests_a_second": rate * env.trial.size.services}
    requests, total = Traffic(rate, longest, run.seed), Counter[str]()
    async with _watch(env, requests.gateway_sees), _watch(env, requests.happened) as pods:
        fleet = _Fleet(env, pods, 0 if run.contender == NO_DRAIN else longest, Random(run.seed))
        env.phase = "creating"
        await fleet.create()
        requests.start((each.name for each in fleet.services), time.monotonic())
        phases: dict[str, Callable[[], Awaitable[None]]] = {
            "scale-in": fleet.scale_in,
            "rollout": fleet.roll_out,
            "role-scale-in": fleet.scale_roles_in,
            "move": fleet.move,
        }
        # So that these lead the line that says that the run has ended.
        _record(run, "", total)
        for name, change in phases.items():
            env.phase = f"in phase {name}"
            # Each change meets requests of every age.
            await asyncio.sleep(longest)
            began = time.monotonic()
            await change()
            ended = time.monotonic()
            total += (outcomes := requests.collect(ended))
            _record(run, name, outcomes)
            run.figures[f"seconds {name}"] = figures.seconds(ended - began, noise=1)
    _record(run, "", total)
    run.figures["unrouted"] = figures.count(total[UNROUTED], "requests")


def _record(run: Run, phase: str, outcomes: Counter[str]) -> None:
    run.figures[f"requests {phase}".strip()] = Figure(outcomes.total(), "requests", "neither")
    run.figures[f"{LOST_REQUESTS} {phase}".strip()] = figures.count(outcomes[LOST], "requests")


@contextlib.asynccontextmanager
async def _watch(env: TrialEnvironment, listener: Listener) -> AsyncIterator[Store[ServingPod]]:
    store: Store[ServingPod] = Store(
        lambda old, new: listener(old, new, time.monotonic()), {"service": lambda pod: pod.service}
    )
    target = env.target
    informer = Informer(target.client, PODS, decode_serving_pod, store, env.namespace, target.selector)
    async with alongside(informer.run()):
        await env.until(informer.synced.is_set)
        yield store


class _Fleet:
    """Changes every service at once, as a user would. Each method returns when the pods show it done."""

    def __init__(self, env: TrialEnvironment, pods: Store[ServingPod], drain: int, random: Random) -> None:
        self._env, self._pods, self._drain, self._random = env, pods, drain, random
        self._client, self._namespace = env.target.client, env.namespace
        self._manifests = Manifests(
            env.target, env.namespace, env.trial.policy, env.trial.operations, env.settings.dra
        )
        size = env.trial.size
        self.services = [ServedModel(number, size.groups) for number in range(size.services)]

    async def create(self) -> None:
        for each in self.services:
            await self._client.create(STORMSERVICES, each.manifest(self._manifests, self._drain))
        await self._converged()

    async def scale_in(self) -> None:
        self.services = [replace(each, groups=each.groups - 1) for each in self.services]
        for each in self.services:
            patch = {"spec": {"replicas": each.groups}}
            await self._client.patch(STORMSERVICES, self._namespace, each.name, patch, "scale")
        await self._converged()

    async def roll_out(self) -> None:
        self.services = [replace(each, image="engine:2") for each in self.services]
        for each in self.services:
            patch = {"spec": each.manifest(self._manifests, self._drain)["spec"]}
            await self._client.patch(STORMSERVICES, self._namespace, each.name, patch)
        await self._converged()

    async def scale_roles_in(self) -> None:
        self.services = [replace(each, replicas=each.replicas - 1) for each in self.services]
        for each in self.services:
            patch = {"spec": {"replicas": each.groups * each.replicas}}
            for role in SHAPE:
                await self._client.patch(
                    ROLESCALERS, self._namespace, f"{each.name}-{role.name}", patch, "scale"
                )
        await self._converged()

    async def move(self) -> None:
        """One group of each service, by the annotation that `stormray move` sets."""
        moved = {
            self._random.choice(sorted({pod.roleset for pod in self._pods.by("service", each.name)}))
            for each in self.services
        }
        for name in sorted(moved):
            patch = {"metadata": {"annotations": {MOVE_REQUESTED: "true"}}}
            await self._client.patch(ROLESETS, self._namespace, name, patch)
        await self._env.until(lambda: moved.isdisjoint(pod.roleset for pod in self._pods))
        await self._converged()

    async def _converged(self) -> None:
        await self._env.until(
            lambda: all(each.is_met_by(self._pods.by("service", each.name)) for each in self.services)
        )
