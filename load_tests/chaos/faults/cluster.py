"""Faults of the API server and the nodes."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Collection
from random import Random

from load_tests.chaos.checks.observer import Violation
from load_tests.chaos.environment import ChaosEnvironment
from load_tests.chaos.faults.scheduled import FaultAction, ScheduledFault
from load_tests.chaos.workload import NAMESPACE, SMALL
from reconciler.api.keys import ZONE
from reconciler.kube.errors import Conflict
from reconciler.kube.resources import PODS
from stormray.sandbox import RACK
from stormray.sandbox.drains import cordon, evict

EVICTION_RETRY_SECONDS = 0.25


async def kill_api_server(env: ChaosEnvironment, scheduled: ScheduledFault) -> None:
    await env.sandbox.kill_api_server()
    await asyncio.sleep(scheduled.between(0, 0.5))
    await env.sandbox.restart_api_server()


async def freeze_api_server(env: ChaosEnvironment, scheduled: ScheduledFault) -> None:
    with env.sandbox.api_server_frozen():
        await asyncio.sleep(scheduled.between(0.3, 1.3) * env.timing.lease)


async def lose_node(env: ChaosEnvironment, scheduled: ScheduledFault) -> float:
    return await _outlive(env, _with_twins({_busy_node(env, scheduled)}))


async def lose_rack(env: ChaosEnvironment, scheduled: ScheduledFault) -> float:
    return await _outlive(env, _busy_domain(env, scheduled, RACK))


async def lose_zone(env: ChaosEnvironment, scheduled: ScheduledFault) -> float:
    return await _outlive(env, _busy_domain(env, scheduled, ZONE))


async def drain_rack(env: ChaosEnvironment, scheduled: ScheduledFault) -> float:
    """The nodes stay cordoned until every service is whole without them."""
    nodes, client, started = _busy_domain(env, scheduled, RACK), env.sandbox.client, time.monotonic()

    async def problems() -> list[Violation]:
        there = [pod for pod in env.cluster.all("Pod") if pod.node in nodes and not pod.terminating]
        if not all(await asyncio.gather(*(evict(client, NAMESPACE, pod.name, pod.uid) for pod in there))):
            await asyncio.sleep(EVICTION_RETRY_SECONDS)
        remaining = [
            Violation("convergence", f"{pod} is still on the drained node {pod.node}") for pod in there
        ]
        return [*remaining, *env.unconverged()]

    await asyncio.gather(*(cordon(client, name) for name in nodes))
    await env.until(problems)
    await asyncio.gather(*(cordon(client, name, cordoned=False) for name in nodes))
    return time.monotonic() - started


async def lose_most_nodes(env: ChaosEnvironment, scheduled: ScheduledFault) -> None:
    names = [node.name for node in env.sandbox.nodes]
    async with _down(env, Random(scheduled.seed).sample(names, len(names) * 3 // 4)):
        await asyncio.sleep(scheduled.between(1.3, 2) * env.timing.node_grace)


def _busy_node(env: ChaosEnvironment, scheduled: ScheduledFault) -> str:
    busy = {pod.node for pod in env.cluster.all("Pod") if pod.planned_node and pod.node}
    large = [name for name in sorted(env.cluster.nodes) if not name.startswith(SMALL)]
    return Random(scheduled.seed).choice([name for name in large if name in busy] or large)


def _with_twins(nodes: set[str]) -> set[str]:
    """A fault strikes the small pool in the same place."""
    return nodes | {SMALL + name for name in nodes if not name.startswith(SMALL)}


def _busy_domain(env: ChaosEnvironment, scheduled: ScheduledFault, key: str) -> set[str]:
    domains = {node.name: node.labels[key] for node in env.sandbox.nodes}
    chosen = domains[_busy_node(env, scheduled)]
    return _with_twins({name for name, domain in domains.items() if domain == chosen})


@contextlib.asynccontextmanager
async def _down(env: ChaosEnvironment, nodes: Collection[str]) -> AsyncIterator[None]:
    await asyncio.gather(*(env.sandbox.lose_node(name) for name in nodes))
    yield
    await asyncio.gather(*(env.sandbox.recover_node(name) for name in nodes))


async def _outlive(env: ChaosEnvironment, nodes: set[str]) -> float:
    """The nodes stay down until every service is whole without them."""
    started = time.monotonic()

    async def problems() -> list[Violation]:
        there = [pod for pod in env.cluster.all("Pod") if pod.node in nodes and not pod.terminating]
        # Kubernetes' taint manager would evict them all. The planned ones are left to the controller.
        for pod in there:
            if not pod.planned_node:
                with contextlib.suppress(Conflict):
                    await env.sandbox.client.delete(PODS, NAMESPACE, pod.name, uid=pod.uid)
        remaining = [Violation("convergence", f"{pod} is still on the lost node {pod.node}") for pod in there]
        return [*remaining, *env.unconverged()]

    async with _down(env, nodes):
        await asyncio.sleep(env.timing.node_grace)
        await env.until(problems)
        return time.monotonic() - started


FAULTS: dict[str, FaultAction] = {
    "kill-api-server": kill_api_server,
    "freeze-api-server": freeze_api_server,
    "lose-node": lose_node,
    "lose-rack": lose_rack,
    "lose-zone": lose_zone,
    "drain-rack": drain_rack,
    "lose-most-nodes": lose_most_nodes,
}
