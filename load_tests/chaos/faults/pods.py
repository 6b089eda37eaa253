"""Faults of pods, and rollouts that meet them at the worst moment."""

import asyncio
import contextlib
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from random import Random

from load_tests.chaos.checks.cluster import ObservedObject, revision_of
from load_tests.chaos.checks.observer import Violation
from load_tests.chaos.environment import ChaosEnvironment
from load_tests.chaos.faults.scheduled import FaultAction, ScheduledFault
from load_tests.chaos.workload import BUDGETS, CRASHING, NAMESPACE, ChaosService, Edit
from reconciler.kube.errors import NotFound
from reconciler.kube.events import timestamp


async def flap(env: ChaosEnvironment, services: Collection[str], seed: int, seconds: float) -> None:
    """Half of the services' ready pods fail their probes, and then the other half do."""
    # A status has whole seconds, so it would show no trace of a pod that flapped in its first.
    steady = [
        pod
        for name in sorted(services)
        for pod in _pods(env, name)
        if pod.ready and pod.status["startTime"] < timestamp()
    ]
    Random(seed).shuffle(steady)
    for half in (steady[::2], steady[1::2]):
        await _fail_probes(env, {pod.uid for pod in half}, seconds / 2)


async def _fail_probes(env: ChaosEnvironment, uids: set[str], seconds: float) -> None:
    with env.sandbox.kubelet.keep_unready(lambda pod: pod["metadata"]["uid"] in uids):
        await asyncio.sleep(seconds)


async def flap_pods(env: ChaosEnvironment, scheduled: ScheduledFault) -> None:
    await flap(env, env.wanted, scheduled.seed, scheduled.between(1, 3))


async def slow_termination(env: ChaosEnvironment, scheduled: ScheduledFault) -> None:
    with env.sandbox.kubelet.keep_terminating():
        await asyncio.sleep(scheduled.between(2, 4))


async def restart_containers(env: ChaosEnvironment, scheduled: ScheduledFault) -> None:
    """One container of each service restarts, whatever it is doing. Two more services must act on theirs."""
    random = Random(scheduled.seed)
    for name in sorted(env.wanted):
        if ready := [pod for pod in _pods(env, name) if pod.ready]:
            await env.retrying(partial(_restart, env, random.choice(ready)))
    shape = ChaosService("", "rack", replicas=1, roles=(1, 1, 2), drains=(1, 1, 1))
    services = [
        replace(shape, name=env.extra_name("restarted"), on_restart=(("decode", policy),))
        for policy in ("RecreateReplica", "RecreateGroup")
    ]
    await _converge(env, "create", services)
    struck = [
        random.choice([pod for pod in _pods(env, each.name) if pod.role == "decode"]) for each in services
    ]
    for pod in struck:
        await env.retrying(partial(_restart, env, pod))

    def left() -> list[Violation]:
        pods = (pod for each in services for pod in _pods(env, each.name))
        return [
            Violation("restart", f"{pod} was not recreated") for pod in pods if pod.doomed or pod in struck
        ]

    await env.until(left)
    for service in services:
        await env.converged(service)
        await env.edit(Edit("delete", service))


async def _restart(env: ChaosEnvironment, pod: ObservedObject) -> None:
    """Nothing happens if it has gone, or if a namesake waits for a node."""
    with contextlib.suppress(NotFound, LookupError):
        await env.sandbox.kubelet.restart_container(NAMESPACE, pod.name)


async def stall_rollouts(env: ChaosEnvironment, scheduled: ScheduledFault) -> None:
    """Rollouts of RoleSets, of roles and of images in place stall on a crashing image, and pods flap."""
    budget = Random(scheduled.seed).choice(BUDGETS)
    pool = ChaosService("", strategy="InPlaceUpdate", replicas=1, roles=(2, 2, 2), budget=budget)
    shapes = (
        ChaosService("", replicas=3, roles=(1,), budget=budget, drains=(1,)),
        replace(pool, drains=(0, 1, 1), strategy="RollingUpdate", mode="Pooled"),
        replace(pool, roles=(2, 2), budget=(0, 1), in_place=True, mirrored=True),
    )
    services = [replace(each, name=env.extra_name("stalled")) for each in shapes]
    names = [each.name for each in services]
    await _converge(env, "create", services)
    for service in services:
        await env.edit(Edit("break", replace(service, broken=True)))
    await env.wait_for(
        "the rollouts to stall",
        lambda: all(any(CRASHING in pod.images for pod in _pods(env, name)) for name in names),
    )
    # So that even the youngest pod is past its first second.
    await asyncio.sleep(1)
    await flap(env, names, scheduled.seed, scheduled.between(2, 4))
    await _converge(env, "mend", [replace(each, image=2) for each in services])
    for service in services:
        await env.edit(Edit("delete", service))


async def overtake_rollouts(env: ChaosEnvironment, _: ScheduledFault) -> None:
    """Under each strategy, a canary of a third revision begins while the first is still terminating."""
    shape = ChaosService("", replicas=5, roles=(1,), budget=(5, 1), in_place=True)
    strategies = ("RollingUpdate", "InPlaceUpdate")
    first = [replace(shape, name=env.extra_name("overtaken"), strategy=each) for each in strategies]
    second = [replace(each, replicas=4, image=2) for each in first]
    third = [replace(each, image=3, partition=3) for each in second]
    await _converge(env, "create", first)
    old_pods = {pod.uid for each in first for pod in _pods(env, each.name)}
    with env.sandbox.kubelet.keep_terminating(lambda pod: pod["metadata"]["uid"] in old_pods):
        for service in second:
            await env.edit(Edit("roll", service))
        await env.wait_for("the second revision", lambda: all(_has_rolled(env, each) for each in second))
        for service in third:
            await env.edit(Edit("canary", service))
        await env.wait_for("the canaries' turn", lambda: all(_is_handled(env, each) for each in third))
    for service in third:
        await env.converged(service)
        await env.edit(Edit("delete", service))


async def _converge(env: ChaosEnvironment, verb: str, services: list[ChaosService]) -> None:
    for service in services:
        await env.edit(Edit(verb, service))
    for service in services:
        await env.converged(service)


def _stored(env: ChaosEnvironment, name: str) -> list[ObservedObject]:
    return [each for each in env.cluster.all("StormService") if each.name == name]


def _pods(env: ChaosEnvironment, name: str) -> list[ObservedObject]:
    return [pod for each in _stored(env, name) for pod in env.cluster.pods(each)]


def _has_rolled(env: ChaosEnvironment, service: ChaosService) -> bool:
    """Every RoleSet but the terminating ones has the service's revision."""
    groups = [group for each in _stored(env, service.name) for group in env.cluster.children(each)]
    revisions = [revision_of(each.spec) for each in groups if not each.terminating]
    return revisions == [revision_of(service.spec())] * service.replicas


def _is_handled(env: ChaosEnvironment, service: ChaosService) -> bool:
    return any(
        [revision_of(spec) for _, spec in each.specs.values()] == [revision_of(service.spec())]
        for each in _stored(env, service.name)
    )


FAULTS: dict[str, FaultAction] = {
    "flap-pods": flap_pods,
    "slow-termination": slow_termination,
    "restart-container": restart_containers,
    "stalled-rollout": stall_rollouts,
    "overtaken-rollout": overtake_rollouts,
}
