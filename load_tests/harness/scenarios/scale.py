"""The phases of `scale`. Each is a run of its own, and takes over the fleet that the last one left."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Collection
from dataclasses import replace

from load_tests.harness import figures
from load_tests.harness.calls import writes
from load_tests.harness.environment import TrialEnvironment
from load_tests.harness.meter import metered
from load_tests.harness.workload import LoadService, uniform_fleet
from load_tests.mixed_fleet import GPUS_ON_NODE, NODES_IN_RACK, RoleShape
from load_tests.results import Figure, Run
from reconciler.api.keys import HOSTNAME, ZONE
from reconciler.kube.resources import PODS
from stormray.sandbox import RACK
from stormray.sandbox.concurrently import for_each

# One group that needs a whole rack arrives for this many racks in use.
RACKS_PER_LARGE_GROUP = 100


async def burst(env: TrialEnvironment, run: Run) -> None:
    movable = "scale-defragment" in env.trial.scenarios
    async with _phase(env, run) as began:
        await env.create([replace(each, movable=movable) for each in uniform_fleet(env.trial.size)])
        figures.record_speed(run, env.trial.size.pods, await env.converged() - began)


async def rollout(env: TrialEnvironment, run: Run) -> None:
    async with _phase(env, run, {pod.uid for pod in env.pods.store}) as began:
        await env.update([replace(each, release=each.release + 1) for each in env.pods.wanted.values()])
        figures.record_speed(run, env.trial.size.pods, await env.converged() - began)


async def zone_loss(env: TrialEnvironment, run: Run) -> None:
    """Of the zone that has the most pods."""
    zones = {node.name: node.labels[ZONE] for node in env.nodes}
    ((busiest, _),) = Counter(zones[pod.node] for pod in env.pods.store).most_common(1)
    lost = dict.fromkeys(name for name, zone in zones.items() if zone == busiest)
    hit = {pod.uid for pod in env.pods.store if pod.node in lost}
    async with _phase(env, run, hit) as began:
        await env.lose_nodes(lost)
        marked, env.phase = time.monotonic(), "replacing a zone's pods"
        run.figures["seconds"] = figures.seconds(await env.converged() - began)
        run.figures["pods_lost"] = Figure(len(hit), "pods", "neither")
        run.figures["seconds_to_mark_nodes"] = Figure(marked - began, "s", "neither")


async def restart(env: TrialEnvironment, run: Run) -> None:
    size, env.phase = env.trial.size, "restarting the controller"
    await env.stop_controller()

    async def has_caught_up() -> bool:
        reading = await env.usage()
        return reading.reconciles >= size.services * (1 + size.groups) and not reading.queued

    async with _phase(env, run) as began:
        await env.start_controller()
        # How long it takes is what is measured, so only the run's own limit applies.
        await env.controller_ready(math.inf)
        ready, env.phase = time.monotonic(), "waiting for the first reconciles"
        await env.poll(has_caught_up, timed=True)
        run.figures["seconds"] = figures.seconds(time.monotonic() - began, 1)
        run.figures["seconds_to_ready"] = figures.seconds(ready - began, 1)


async def zone_return(env: TrialEnvironment, run: Run) -> None:
    lost = env.pods.lost
    async with _phase(env, run) as began:
        env.phase = "recovering a zone"
        env.pods.count_all()
        await for_each(lost, env.target.recover_node)
        run.figures["seconds"] = figures.seconds(max(await env.converged() - began, 0))


async def defragment(env: TrialEnvironment, run: Run) -> None:
    """Groups arrive that each need a whole rack, and no rack is empty."""
    racks = {node.name: node.labels[RACK] for node in env.nodes}
    used = {racks[pod.node] for pod in env.pods.store}
    await _occupy(env, {rack: node for node, rack in racks.items() if rack not in used}.values())
    whole_rack = (RoleShape("engine", NODES_IN_RACK * env.trial.size.gpus // GPUS_ON_NODE, GPUS_ON_NODE),)
    count = max(len(used) // RACKS_PER_LARGE_GROUP, 1)
    async with _phase(env, run) as began:
        await env.create([LoadService(f"large-{n}", shape=whole_rack, hold=True) for n in range(count)])
        run.figures["seconds"] = figures.seconds(await env.converged() - began)
        run.figures["large_groups"] = Figure(count, "groups", "neither")


async def _occupy(env: TrialEnvironment, nodes: Collection[str]) -> None:
    """Puts a pod of one GPU that is not Stormray's on each node, and waits until placement has seen them."""
    env.phase = "fragmenting the free capacity"
    other = LoadService("other", len(nodes), (RoleShape("engine", 1, 1),))
    pods = [
        pod | {"spec": pod["spec"] | {"nodeSelector": pod["spec"]["nodeSelector"] | {HOSTNAME: node}}}
        for pod, node in zip(env.manifests.pods(other), nodes, strict=True)
    ]
    await for_each(pods, lambda pod: env.target.client.raw.create(PODS, pod))
    await env.until(lambda: sum(pod.ready for pod in env.pods.store.by("service", other.name)) == len(pods))

    async def are_seen() -> bool:
        return (await env.usage()).actors["placement"].cached["Pod"] >= len(env.pods.store)

    await env.poll(are_seen)
    await env.fall_quiet()


@contextlib.asynccontextmanager
async def _phase(env: TrialEnvironment, run: Run, concerned: Collection[str] = ()) -> AsyncIterator[float]:
    """Measures the block and the writes that follow it. It gives the time at which it began.

    A pod is disturbed if it has stopped being Ready since the last phase, and its UID is not `concerned`.
    """
    pods, before = env.pods, await env.read_counters()
    try:
        async with metered(env, run) as meter:
            yield meter.began
            # A status goes on counting the RoleSets whose pods wait for lost nodes.
            after = await (env.fall_quiet() if pods.lost else env.settle())
    finally:
        run.figures["pods_disturbed"] = figures.count(len(pods.stopped.difference(concerned)), "pods")
        pods.stopped.clear()
    calls = figures.record_calls(run, before, after, leases=False)
    run.figures["writes"] = figures.count(writes(calls), "writes")
    run.figures["reads"] = Figure(calls.total() - writes(calls), "reads", "lower", 5)
