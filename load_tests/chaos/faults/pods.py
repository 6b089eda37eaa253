"""Faults of pods, and rollouts that meet them at the worst moment."""

import asyncio
from collections.abc import Collection
from dataclasses import replace
from random import Random

from load_tests.chaos.faults.strike import Fault, Strike
from load_tests.chaos.stage import Stage
from load_tests.chaos.workload import BUDGETS, CRASHING, Edit, Service
from load_tests.chaos.world import Thing, revision_of
from reconciler.kube.events import timestamp


async def flap(stage: Stage, services: Collection[str], dice: int, seconds: float) -> None:
    """Half of the services' ready pods fail their probes, and then the other half do."""
    # A status has whole seconds, so it would show no trace of a pod that flapped in its first.
    steady = [
        pod
        for name in sorted(services)
        for pod in _pods(stage, name)
        if pod.ready and pod.status["startTime"] < timestamp()
    ]
    Random(dice).shuffle(steady)
    for half in (steady[::2], steady[1::2]):
        await _fail_probes(stage, {pod.uid for pod in half}, seconds / 2)


async def _fail_probes(stage: Stage, uids: set[str], seconds: float) -> None:
    with stage.sandbox.kubelet.keep_unready(lambda pod: pod["metadata"]["uid"] in uids):
        await asyncio.sleep(seconds)


async def flap_pods(stage: Stage, strike: Strike) -> None:
    await flap(stage, stage.wanted, strike.dice, strike.between(1, 3))


async def slow_termination(stage: Stage, strike: Strike) -> None:
    with stage.sandbox.kubelet.keep_terminating():
        await asyncio.sleep(strike.between(2, 4))


async def stall_rollouts(stage: Stage, strike: Strike) -> None:
    """Rollouts of RoleSets, of roles and of images in place stall on a crashing image, and pods flap."""
    budget = Random(strike.dice).choice(BUDGETS)
    pool = Service("", strategy="InPlaceUpdate", replicas=1, roles=(2, 2, 2), budget=budget)
    shapes = (
        Service("", replicas=3, roles=(1,), budget=budget),
        pool,
        replace(pool, roles=(2, 2), budget=(0, 1), in_place=True, mirrored=True),
    )
    services = [replace(each, name=stage.extra_name("stalled")) for each in shapes]
    names = [each.name for each in services]
    await _converge(stage, "create", services)
    for service in services:
        await stage.edit(Edit("break", replace(service, broken=True)))
    await stage.wait_for(
        "the rollouts to stall",
        lambda: all(any(CRASHING in pod.images for pod in _pods(stage, name)) for name in names),
    )
    # So that even the youngest pod is past its first second.
    await asyncio.sleep(1)
    await flap(stage, names, strike.dice, strike.between(2, 4))
    await _converge(stage, "mend", [replace(each, image=2) for each in services])
    for service in services:
        await stage.edit(Edit("delete", service))


async def overtake_rollouts(stage: Stage, _: Strike) -> None:
    """Under each strategy, a canary of a third revision begins while the first is still terminating."""
    shape = Service("", replicas=5, roles=(1,), budget=(5, 1), in_place=True)
    strategies = ("RollingUpdate", "InPlaceUpdate")
    first = [replace(shape, name=stage.extra_name("overtaken"), strategy=each) for each in strategies]
    second = [replace(each, replicas=4, image=2) for each in first]
    third = [replace(each, image=3, partition=3) for each in second]
    await _converge(stage, "create", first)
    leaving = {pod.uid for each in first for pod in _pods(stage, each.name)}
    with stage.sandbox.kubelet.keep_terminating(lambda pod: pod["metadata"]["uid"] in leaving):
        for service in second:
            await stage.edit(Edit("roll", service))
        await stage.wait_for("the second revision", lambda: all(_has_rolled(stage, each) for each in second))
        for service in third:
            await stage.edit(Edit("canary", service))
        await stage.wait_for("the canaries' turn", lambda: all(_is_handled(stage, each) for each in third))
    for service in third:
        await stage.converged(service)
        await stage.edit(Edit("delete", service))


async def _converge(stage: Stage, verb: str, services: list[Service]) -> None:
    for service in services:
        await stage.edit(Edit(verb, service))
    for service in services:
        await stage.converged(service)


def _stored(stage: Stage, name: str) -> list[Thing]:
    return [each for each in stage.world.all("StormService") if each.name == name]


def _pods(stage: Stage, name: str) -> list[Thing]:
    return [pod for each in _stored(stage, name) for pod in stage.world.pods(each)]


def _has_rolled(stage: Stage, service: Service) -> bool:
    """Every RoleSet but the terminating ones has the service's revision."""
    groups = [group for each in _stored(stage, service.name) for group in stage.world.children(each)]
    revisions = [revision_of(each.spec) for each in groups if not each.terminating]
    return revisions == [revision_of(service.spec())] * service.replicas


def _is_handled(stage: Stage, service: Service) -> bool:
    return any(
        [revision_of(spec) for _, spec in each.specs.values()] == [revision_of(service.spec())]
        for each in _stored(stage, service.name)
    )


FAULTS: dict[str, Fault] = {
    "flap-pods": flap_pods,
    "slow-termination": slow_termination,
    "stalled-rollout": stall_rollouts,
    "overtaken-rollout": overtake_rollouts,
}
