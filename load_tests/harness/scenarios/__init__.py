"""The scenarios. Each drives a prepared environment, and writes what it measured into a run.

`changes` creates, rolls and resizes a fleet and loses nodes, `packing` fills a cluster, `settled`
measures a fleet that already runs, and `traffic` sends requests to one that changes.
"""

from collections.abc import Awaitable, Callable

from load_tests.harness.environment import TrialEnvironment
from load_tests.harness.scenarios import changes, packing, settled, traffic
from load_tests.results import Run

DRIVERS: dict[str, Callable[[TrialEnvironment, Run], Awaitable[None]]] = {
    "burst": changes.burst,
    "huge": changes.burst,
    "shards": changes.burst,
    "packing": packing.packing,
    "rollout": changes.rollout,
    "churn": changes.churn,
    "node-loss": changes.node_loss,
    "traffic": traffic.traffic,
    "idle": settled.idle,
    "replace": settled.replace,
    "crowded": settled.crowded,
    "cold-start": settled.cold_start,
}
