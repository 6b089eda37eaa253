"""Running one round of making room: the pool is filled, disturbed, judged and emptied."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import psutil

from load_tests.chaos.checks import outcome
from load_tests.chaos.checks.cluster import ObservedCluster, ObservedObject
from load_tests.chaos.checks.observer import Violation
from load_tests.chaos.checks.room import predecessor_of, unfinished
from load_tests.chaos.environment import ChaosEnvironment
from load_tests.chaos.faults import FAULTS
from load_tests.chaos.faults.processes import kill_driver
from load_tests.chaos.room.scenarios import POOL, PREFIX, PRIORITIES, PoolService, Scenario
from load_tests.chaos.room.schedule import RoomRound
from load_tests.chaos.workload import NAMESPACE
from reconciler.api.jsontypes import Json
from reconciler.kube.resources import PRIORITY_CLASSES, STORMSERVICES
from reconciler.render.slots import slot_of
from stormray.sandbox.drains import cordon

# Longer than an actor takes to restart.
SLOW_START_SECONDS = 6.0


@dataclass(frozen=True)
class RoomResult:
    """What one round's controller did, and the seconds from the kill until the pool was at rest."""

    kind: str
    counts: Counter[str]
    seconds: float


async def add_pool(env: ChaosEnvironment) -> None:
    identity = {"apiVersion": PRIORITY_CLASSES.api_version, "kind": PRIORITY_CLASSES.kind}
    for name, value in PRIORITIES.items():
        body = identity | {"metadata": {"name": name}, "value": value}
        await env.sandbox.client.create(PRIORITY_CLASSES, body)
    await env.sandbox.add_nodes(POOL)


async def play_room(env: ChaosEnvironment, this: RoomRound) -> RoomResult:
    scenario, ledger, kubelet = this.scenario, env.observer.room, env.sandbox.kubelet
    await _fill(env, scenario)
    before = ledger.counts.copy()
    ledger.points.clear()
    with contextlib.ExitStack() as slowness:
        if this.slow:
            old = {pod.uid for pod in env.cluster.all("Pod")}
            slowness.enter_context(kubelet.delay_start(SLOW_START_SECONDS, partial(_is_new_in_pool, old)))
        if this.slow and this.point != "gone":
            slowness.enter_context(kubelet.keep_terminating(partial(_is_new_in_pool, set())))
        async with asyncio.TaskGroup() as tasks:
            killing = tasks.create_task(_kill(env, this))
            await _create(env, *filter(None, (scenario.hopeless, scenario.waiter)))
            await _cordon(env, scenario.cordoned)
            if this.beside:
                await FAULTS[this.beside.kind](env, this.beside)
        await env.converged(await env.start_probe())
    await env.until(lambda: list(_unsettled(env, this)) or outcome.unkept(env.cluster))
    seconds = time.monotonic() - killing.result()
    await _empty(env)
    return RoomResult(this.kind, ledger.counts - before, seconds)


async def _fill(env: ChaosEnvironment, scenario: Scenario) -> None:
    await _cordon(env, (node.name for node in POOL))
    for service in scenario.residents:
        await _cordon(env, service.nodes, cordoned=False)
        await _create(env, service)
        await env.until(partial(_short, env.cluster, service))
    await _cordon(env, (node.name for node in POOL), cordoned=False)


async def _kill(env: ChaosEnvironment, this: RoomRound) -> float:
    """Returns when it struck."""
    ledger, waiter = env.observer.room, this.scenario.waiter
    service = await env.wait_for(f"the point {this.point}", lambda: ledger.points.get(this.point), 0.005)
    await asyncio.sleep(this.delay)
    if this.target == "job":
        await kill_driver(env)
    else:
        if this.target == "waiter-shard" and waiter:
            # A service's first RoleSet shares its slot.
            service = waiter.name
        elif this.point == "nominated":
            service = this.scenario.residents[-1].name
        part = "placement" if this.target == "placement" else "shard"
        with contextlib.suppress(psutil.NoSuchProcess):
            (await env.process(part, slot_of(NAMESPACE, service))).kill()
    struck = time.monotonic()
    if this.withdrawn and waiter:
        await _delete(env, waiter.name)
    return struck


def _unsettled(env: ChaosEnvironment, this: RoomRound) -> Iterator[Violation]:
    scenario, cluster = this.scenario, env.cluster
    yield from (Violation("futile", each) for each in env.observer.room.futile())
    yield from (Violation("end", each) for each in unfinished(cluster))
    yield from outcome.stuck(cluster)
    yield from outcome.untidy(cluster, env.wanted)
    for service in (each for each in scenario.residents if each.movable):
        yield from _short(cluster, service)
    if scenario.waiter and not this.withdrawn:
        yield from _short(cluster, scenario.waiter)


async def _empty(env: ChaosEnvironment) -> None:
    """Those that wait go first, so that nothing is begun for them as the others leave."""
    cluster = env.cluster
    for waiting in (True, False):
        going = [each for each in _services(cluster) if not (waiting and each.holds("Ready"))]
        await asyncio.gather(*(_delete(env, each.name) for each in going))
        await env.wait_for("the pool to empty", partial(_have_gone, cluster, going))


def _have_gone(cluster: ObservedCluster, services: list[ObservedObject]) -> bool:
    return not set(services).intersection(_services(cluster))


def _short(cluster: ObservedCluster, service: PoolService) -> list[Violation]:
    stored = [each for each in _services(cluster) if each.name == service.name]
    groups = [group for each in stored for group in cluster.children(each)]
    ready = sum(each.ready and not predecessor_of(cluster, each) for each in groups)
    if ready == service.replicas and stored[0].holds("Ready"):
        return []
    return [Violation("end", f"{service.name} has {ready} ready groups, and wants {service.replicas}")]


def _services(cluster: ObservedCluster) -> list[ObservedObject]:
    return [each for each in cluster.all("StormService") if each.name.startswith(PREFIX)]


def _is_new_in_pool(old: set[str], pod: Json) -> bool:
    return pod["metadata"]["name"].startswith(PREFIX) and pod["metadata"]["uid"] not in old


async def _create(env: ChaosEnvironment, *services: PoolService) -> None:
    for each in services:
        await env.retrying(partial(env.sandbox.client.apply, STORMSERVICES, each.manifest(), "chaos"))


async def _delete(env: ChaosEnvironment, name: str) -> None:
    await env.retrying(partial(env.sandbox.client.delete, STORMSERVICES, NAMESPACE, name))


async def _cordon(env: ChaosEnvironment, nodes: Iterable[str], cordoned: bool = True) -> None:
    await asyncio.gather(*(cordon(env.sandbox.client, name, cordoned) for name in nodes))
