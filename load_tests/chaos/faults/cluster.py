"""Faults of the API server and the nodes."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Collection
from random import Random

from load_tests.chaos import outcome
from load_tests.chaos.faults.strike import Fault, Strike
from load_tests.chaos.observer import Violation
from load_tests.chaos.stage import Stage
from load_tests.chaos.workload import NAMESPACE
from reconciler.api.keys import ZONE
from reconciler.kube.errors import Conflict
from reconciler.kube.resources import PODS
from stormray.sandbox import RACK
from stormray.sandbox.drains import cordon, evict

EVICTION_RETRY_SECONDS = 0.25


async def kill_api_server(stage: Stage, strike: Strike) -> None:
    await stage.sandbox.kill_api_server()
    await asyncio.sleep(strike.between(0, 0.5))
    await stage.sandbox.restart_api_server()


async def freeze_api_server(stage: Stage, strike: Strike) -> None:
    with stage.sandbox.api_server_frozen():
        await asyncio.sleep(strike.between(0.3, 1.3) * stage.pace.lease)


async def lose_node(stage: Stage, strike: Strike) -> float:
    return await _outlive(stage, {_busy_node(stage, strike)})


async def lose_rack(stage: Stage, strike: Strike) -> float:
    return await _outlive(stage, _busy_domain(stage, strike, RACK))


async def lose_zone(stage: Stage, strike: Strike) -> float:
    return await _outlive(stage, _busy_domain(stage, strike, ZONE))


async def drain_rack(stage: Stage, strike: Strike) -> float:
    """The nodes stay cordoned until every service is whole without them."""
    nodes, client, started = _busy_domain(stage, strike, RACK), stage.sandbox.client, time.monotonic()

    async def flaws() -> list[Violation]:
        there = [pod for pod in stage.world.all("Pod") if pod.node in nodes and not pod.terminating]
        if not all(await asyncio.gather(*(evict(client, NAMESPACE, pod.name, pod.uid) for pod in there))):
            await asyncio.sleep(EVICTION_RETRY_SECONDS)
        stayers = [
            Violation("convergence", f"{pod} is still on the drained node {pod.node}") for pod in there
        ]
        return [*stayers, *outcome.unconverged(stage.world, stage.wanted)]

    await asyncio.gather(*(cordon(client, name) for name in nodes))
    await stage.until(flaws)
    await asyncio.gather(*(cordon(client, name, cordoned=False) for name in nodes))
    return time.monotonic() - started


async def lose_most_nodes(stage: Stage, strike: Strike) -> None:
    names = [node.name for node in stage.sandbox.nodes]
    async with _down(stage, Random(strike.dice).sample(names, len(names) * 3 // 4)):
        await asyncio.sleep(strike.between(1.3, 2) * stage.pace.node_grace)


def _busy_node(stage: Stage, strike: Strike) -> str:
    busy = {pod.node for pod in stage.world.all("Pod") if pod.planned_node and pod.node}
    return Random(strike.dice).choice(sorted(busy or stage.world.nodes))


def _busy_domain(stage: Stage, strike: Strike, key: str) -> set[str]:
    domains = {node.name: node.labels[key] for node in stage.sandbox.nodes}
    chosen = domains[_busy_node(stage, strike)]
    return {name for name, domain in domains.items() if domain == chosen}


@contextlib.asynccontextmanager
async def _down(stage: Stage, nodes: Collection[str]) -> AsyncIterator[None]:
    await asyncio.gather(*(stage.sandbox.lose_node(name) for name in nodes))
    yield
    await asyncio.gather(*(stage.sandbox.recover_node(name) for name in nodes))


async def _outlive(stage: Stage, nodes: set[str]) -> float:
    """The nodes stay down until every service is whole without them."""
    started = time.monotonic()

    async def flaws() -> list[Violation]:
        there = [pod for pod in stage.world.all("Pod") if pod.node in nodes and not pod.terminating]
        # Kubernetes' taint manager would evict them all. The planned ones are left to the controller.
        for pod in there:
            if not pod.planned_node:
                with contextlib.suppress(Conflict):
                    await stage.sandbox.client.delete(PODS, NAMESPACE, pod.name, uid=pod.uid)
        stayers = [Violation("convergence", f"{pod} is still on the lost node {pod.node}") for pod in there]
        return [*stayers, *outcome.unconverged(stage.world, stage.wanted)]

    async with _down(stage, nodes):
        await asyncio.sleep(stage.pace.node_grace)
        await stage.until(flaws)
        return time.monotonic() - started


FAULTS: dict[str, Fault] = {
    "kill-api-server": kill_api_server,
    "freeze-api-server": freeze_api_server,
    "lose-node": lose_node,
    "lose-rack": lose_rack,
    "lose-zone": lose_zone,
    "drain-rack": drain_rack,
    "lose-most-nodes": lose_most_nodes,
}
