"""Chooses a node of a joined cluster for each actor.

Left to Ray, actors that reserve nothing land at random, one whose selector matches no node waits in
silence, and a replacement may be sent to the node that has just died, which Ray takes a while to notice.
"""

import asyncio
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import ray

from actors.selector import Labels, RayNodeSelector

PROBE_SECONDS = 1.0
# An actor that fails this often on one node tries the others first.
STRIKES = 2


@dataclass(frozen=True)
class RayNode:
    """A live node of the Ray cluster."""

    id: str
    host: str
    port: int
    labels: Labels
    has_gpu: bool

    def __str__(self) -> str:
        return f"node {self.id[:8]} ({self.host})"

    @property
    def options(self) -> dict[str, Any]:
        """Those of an actor or task that is to run here."""
        return {"label_selector": {"ray.io/node-id": self.id}}


def live_nodes() -> list[RayNode]:
    listing: Any = ray.nodes
    return [
        RayNode(
            each["NodeID"],
            each["NodeManagerAddress"],
            each["NodeManagerPort"],
            each["Labels"],
            bool(each["Resources"].get("GPU")),
        )
        for each in listing()
        if each["Alive"]
    ]


def eligible(nodes: list[RayNode], selector: RayNodeSelector) -> list[RayNode]:
    """Never empty."""
    selector.require_one_of([node.labels for node in nodes])
    return [node for node in nodes if selector.matches(node.labels)]


class RayNodes:
    """Spreads the actors over the eligible nodes, and remembers where each one runs."""

    def __init__(self, selector: RayNodeSelector) -> None:
        self._selector = selector
        # By actor: its class, and its node's id.
        self._homes: dict[str, tuple[type, str]] = {}
        self._choosing = asyncio.Lock()

    async def eligible(self) -> list[RayNode]:
        return eligible(await asyncio.to_thread(live_nodes), self._selector)

    async def choose(self, name: str, kind: type, failures: Mapping[str, int]) -> RayNode:
        """The node with the fewest actors of this kind, then of any kind, that answers."""
        async with self._choosing:
            self._homes.pop(name, None)
            alike = Counter(node for other, node in self._homes.values() if other is kind)
            every = Counter(node for _, node in self._homes.values())

            def rank(node: RayNode) -> tuple[int, int, bool, int, str]:
                struck = failures.get(node.id, 0) // STRIKES
                return struck, alike[node.id], node.has_gpu, every[node.id], node.id

            ranked = sorted(await self.eligible(), key=rank)
            chosen = await anext((node for node in ranked if await answers(node)), ranked[0])
            self._homes[name] = kind, chosen.id
            return chosen


async def answers(node: RayNode) -> bool:
    try:
        _, writer = await asyncio.wait_for(asyncio.open_connection(node.host, node.port), PROBE_SECONDS)
    except OSError:
        return False
    writer.close()
    return True
