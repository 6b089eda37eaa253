"""How a fleet fared, counted from its pods alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from load_tests.harness.pods import WatchedPod
from load_tests.harness.workload import LoadService
from load_tests.mixed_fleet import GPUS_ON_NODE, fit


@dataclass
class PackingCounts:
    """Groups by how much of each runs, and what the incomplete ones waste."""

    # Every pod is Ready, and all are in one rack.
    whole: int = 0
    # Not whole, yet some pod holds a node.
    partial: int = 0
    unplaced: int = 0
    # Unplaced, although some rack has capacity for it.
    overlooked: int = 0
    gpus_stranded: int = 0
    pods_pending: int = 0


def count_packing(
    fleet: Iterable[LoadService], pods: Iterable[WatchedPod], racks: Mapping[str, str]
) -> PackingCounts:
    """Each service is one group. `racks` is each node's rack."""
    bound: dict[str, list[WatchedPod]] = defaultdict(list)
    used: Counter[str] = Counter()
    found = PackingCounts()
    for pod in pods:
        if pod.node:
            bound[pod.service].append(pod)
            used[pod.node] += pod.gpus
        else:
            found.pods_pending += 1
    free: dict[str, list[int]] = defaultdict(list)
    for node, rack in racks.items():
        free[rack].append(GPUS_ON_NODE - used[node])
    for service in fleet:
        members = bound[service.name]
        if not members:
            found.unplaced += 1
            found.overlooked += any(fit(service.shape, gpus) for gpus in free.values())
        elif sum(pod.ready for pod in members) == service.pods and len({racks[p.node] for p in members}) == 1:
            found.whole += 1
        else:
            found.partial += 1
            found.gpus_stranded += sum(pod.gpus for pod in members)
    return found
