"""Scenarios that start from a settled fleet, and leave it as they found it."""

import asyncio
import time
from random import Random

from load_tests.harness import figures
from load_tests.harness.calls import writes
from load_tests.harness.environment import TrialEnvironment
from load_tests.harness.scenarios.changes import settled_fleet
from load_tests.harness.workload import LoadService, Manifests
from load_tests.mixed_fleet import RoleShape
from load_tests.results import Figure, Run
from reconciler.api.models.limits import PODS_IN_ROLESET, PODS_IN_SERVICE
from reconciler.kube.resources import PODS, STORMSERVICES

_LARGEST = LoadService(
    "largest", PODS_IN_SERVICE // PODS_IN_ROLESET, (RoleShape("engine", PODS_IN_ROLESET, 1),), hold=True
)


async def idle(env: TrialEnvironment, run: Run) -> None:
    await settled_fleet(env)
    env.phase, before = "idling", await env.read_counters()
    await asyncio.sleep(env.settings.idle)
    after = await env.read_counters()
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
    figures.record_memory(run, env)


async def replace(env: TrialEnvironment, run: Run) -> None:
    fleet, chance = await settled_fleet(env), Random(f"{run.seed} {run.repeat}")
    samples, before = env.settings.samples, await env.read_counters()
    delays = []
    for number in range(samples):
        env.phase = f"replacing pod {number + 1} of {samples}"
        to_create, to_ready = await _replace_one(env, chance.choice(fleet).name, chance)
        delays.append(1000 * to_create)
        run.ready_seconds.append(round(to_ready, 3))
    after = await env.settle()
    _record_delays(run, delays)
    run.figures["surplus_pods"] = figures.count(after.created - before.created - samples, "pods")
    figures.record_costs(run, env, before, after, samples)


async def crowded(env: TrialEnvironment, run: Run) -> None:
    """`replace`, from the moment that the largest service there can be starts to wait for capacity."""
    fleet, chance, client = await settled_fleet(env), Random(run.seed), env.target.client
    manifests = Manifests(env.target, env.namespace, env.trial.policy)
    await client.create(STORMSERVICES, manifests.storm_service(_LARGEST))
    delays = []
    for number in range(env.settings.samples):
        env.phase = f"replacing pod {number + 1} of {env.settings.samples}"
        delays.append(1000 * (await _replace_one(env, chance.choice(fleet).name, chance))[0])
    _record_delays(run, delays)

    async def is_gone() -> bool:
        return await client.find(STORMSERVICES, env.namespace, _LARGEST.name) is None

    env.phase, began = "deleting the large service", time.monotonic()
    await client.delete(STORMSERVICES, env.namespace, _LARGEST.name)
    await env.poll(is_gone, timed=True)
    run.figures["seconds_to_delete"] = figures.seconds(time.monotonic() - began, 1)


def _record_delays(run: Run, delays: list[float]) -> None:
    for name, share in (("p50", 0.5), ("p99", 0.99), ("max", 1)):
        run.figures[f"replace_{name}"] = Figure(figures.percentile(delays, share), "ms", "lower", 5)


async def _replace_one(env: TrialEnvironment, service: str, chance: Random) -> tuple[float, float]:
    """Seconds from the first event of a deletion to that of the replacement's creation, and to its Ready."""
    pods = env.pods
    victim = chance.choice(sorted(pod.name for pod in pods.store.by("service", service)))
    created, deleted = len(pods.created), len(pods.deleted)
    env.contender.sent["DELETE", "pods"] += 1
    # With a grace period, the time would be the kubelet's: a replacement waits until the pod has gone.
    await env.target.client.delete(PODS, env.namespace, victim, grace=0)
    await env.until(lambda: len(pods.created) > created and len(pods.deleted) > deleted)
    return pods.created[created] - pods.deleted[deleted], await env.converged() - pods.deleted[deleted]


async def cold_start(env: TrialEnvironment, run: Run) -> None:
    await settled_fleet(env)
    env.phase = "restarting the controller"
    await env.stop_controller()
    before = await env.read_counters()
    await env.start_controller()
    await env.controller_ready()
    run.figures["seconds_to_ready"] = figures.seconds(time.monotonic() - before.at, 1)
    # A reconcile with nothing to do writes nothing, so only the controller can say when it has run them all.
    reconciles, after = -1, await env.fall_quiet()
    while reconciles != after.usage.reconciles:
        reconciles, after = after.usage.reconciles, await env.fall_quiet()
    calls = figures.record_calls(run, before, after, leases=False)
    run.figures["writes"] = figures.count(writes(calls), "writes")
    run.figures["reads"] = Figure(calls.total() - writes(calls), "reads", "lower", 5)
    disturbed = after.created - before.created + after.deleted - before.deleted
    run.figures["pods_disturbed"] = figures.count(disturbed, "pods")
    figures.record_actors(run, before, after)
    busiest = max(each.cpu_seconds for each in run.actors.values())
    run.figures["busiest_actor_cpu"] = figures.seconds(busiest)
    figures.record_memory(run, env)
