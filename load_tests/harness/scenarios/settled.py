"""Scenarios that start from a settled fleet, and leave it as they found it."""

import asyncio
import time
from random import Random

from load_tests.harness import figures
from load_tests.harness.calls import writes
from load_tests.harness.scenarios.changes import settled_fleet
from load_tests.harness.stage import Stage
from load_tests.harness.workload import Manifests, Service
from load_tests.mixed_fleet import Role
from load_tests.results import Figure, Run
from reconciler.api.models.limits import PODS_IN_ROLESET, PODS_IN_SERVICE
from reconciler.kube.resources import PODS, STORMSERVICES

_LARGEST = Service(
    "largest", PODS_IN_SERVICE // PODS_IN_ROLESET, (Role("engine", PODS_IN_ROLESET, 1),), hold=True
)


async def idle(stage: Stage, run: Run) -> None:
    await settled_fleet(stage)
    stage.phase, before = "idling", await stage.mark()
    await asyncio.sleep(stage.settings.idle)
    after = await stage.mark()
    calls = figures.record_calls(run, before, after, leases=False)
    run.figures["requests"] = figures.count(calls.total(), "requests")
    for (verb, resource), made in sorted(calls.items()):
        run.figures[f"requests {verb} {resource}"] = figures.count(made, "requests")
    figures.record_actors(run, before, after)
    if run.actors:
        used = sum(each.cpu_seconds for each in run.actors.values())
        run.figures["cpu"] = Figure(
            100 * used / (after.usage.at - before.usage.at), "% of a core", "lower", 1
        )
    figures.record_memory(run, stage)


async def replace(stage: Stage, run: Run) -> None:
    fleet, chance = await settled_fleet(stage), Random(f"{run.seed} {run.repeat}")
    samples, before = stage.settings.samples, await stage.mark()
    delays = []
    for number in range(samples):
        stage.phase = f"replacing pod {number + 1} of {samples}"
        to_create, to_ready = await _replace_one(stage, chance.choice(fleet).name, chance)
        delays.append(1000 * to_create)
        run.ready_seconds.append(round(to_ready, 3))
    after = await stage.settle()
    _record_delays(run, delays)
    run.figures["surplus_pods"] = figures.count(after.created - before.created - samples, "pods")
    figures.record_costs(run, stage, before, after, samples)


async def crowded(stage: Stage, run: Run) -> None:
    """`replace`, from the moment that the largest service there can be starts to wait for room."""
    fleet, chance, client = await settled_fleet(stage), Random(run.seed), stage.target.client
    manifests = Manifests(stage.target, stage.namespace, stage.trial.policy)
    await client.create(STORMSERVICES, manifests.storm_service(_LARGEST))
    delays = []
    for number in range(stage.settings.samples):
        stage.phase = f"replacing pod {number + 1} of {stage.settings.samples}"
        delays.append(1000 * (await _replace_one(stage, chance.choice(fleet).name, chance))[0])
    _record_delays(run, delays)

    async def is_gone() -> bool:
        return await client.find(STORMSERVICES, stage.namespace, _LARGEST.name) is None

    stage.phase, began = "deleting the large service", time.monotonic()
    await client.delete(STORMSERVICES, stage.namespace, _LARGEST.name)
    await stage.poll(is_gone)
    run.figures["seconds_to_delete"] = figures.seconds(time.monotonic() - began, 1)


def _record_delays(run: Run, delays: list[float]) -> None:
    for name, share in (("p50", 0.5), ("p99", 0.99), ("max", 1)):
        run.figures[f"replace_{name}"] = Figure(figures.percentile(delays, share), "ms", "lower", 5)


async def _replace_one(stage: Stage, service: str, chance: Random) -> tuple[float, float]:
    """Seconds from the first event of a deletion to that of the replacement's creation, and to its Ready."""
    pods = stage.pods
    victim = chance.choice(sorted(pod.name for pod in pods.store.by("service", service)))
    created, deleted = len(pods.created), len(pods.deleted)
    stage.contender.sent["DELETE", "pods"] += 1
    # With a grace period, the time would be the kubelet's: a replacement waits until the pod has gone.
    await stage.target.client.delete(PODS, stage.namespace, victim, grace=0)
    await stage.until(lambda: len(pods.created) > created and len(pods.deleted) > deleted)
    return pods.created[created] - pods.deleted[deleted], await stage.converged() - pods.deleted[deleted]


async def cold_start(stage: Stage, run: Run) -> None:
    await settled_fleet(stage)
    stage.phase = "restarting the controller"
    await stage.stop_controller()
    before = await stage.mark()
    await stage.start_controller()
    await stage.controller_ready()
    run.figures["seconds_to_ready"] = figures.seconds(time.monotonic() - before.at, 1)
    # A pass that finds nothing to do writes nothing, so only the controller can say when it has made all.
    passes, after = -1, await stage.fall_quiet()
    while passes != after.usage.passes:
        passes, after = after.usage.passes, await stage.fall_quiet()
    calls = figures.record_calls(run, before, after, leases=False)
    run.figures["writes"] = figures.count(writes(calls), "writes")
    run.figures["reads"] = Figure(calls.total() - writes(calls), "reads", "lower", 5)
    disturbed = after.created - before.created + after.deleted - before.deleted
    run.figures["pods_disturbed"] = figures.count(disturbed, "pods")
    figures.record_actors(run, before, after)
    busiest = max(each.cpu_seconds for each in run.actors.values())
    run.figures["busiest_actor_cpu"] = figures.seconds(busiest)
    figures.record_memory(run, stage)
