"""Each scenario drives a prepared stage, and writes what it measured into a run."""

from collections.abc import Awaitable, Callable

from load_tests.harness.scenarios import changes, packing, settled
from load_tests.harness.stage import Stage
from load_tests.results import Run

DRIVERS: dict[str, Callable[[Stage, Run], Awaitable[None]]] = {
    "burst": changes.burst,
    "huge": changes.burst,
    "shards": changes.burst,
    "packing": packing.packing,
    "rollout": changes.rollout,
    "churn": changes.churn,
    "node-loss": changes.node_loss,
    "idle": settled.idle,
    "replace": settled.replace,
    "crowded": settled.crowded,
    "cold-start": settled.cold_start,
}
