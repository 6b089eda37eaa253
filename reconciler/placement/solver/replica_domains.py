"""The inner domain of one replica: which domains could hold its members."""

from collections.abc import Iterator

import numpy as np

from reconciler.placement.cluster.arrays import Floats, Ints, at_rows, largest_domain
from reconciler.placement.cluster.cache import ClusterCache
from reconciler.placement.solver.filters import fit_count
from reconciler.placement.solver.pod_classes import PodClass, ReplicaDomains
from reconciler.placement.solver.scores import score_nodes

# Inner domains that are packed before giving up. Only rules between pods fail one that has the capacity.
_TRIED = 16


def holding(
    cache: ClusterCache, pods: PodClass, replica: ReplicaDomains, rows: Ints, left: int, plain: bool
) -> Iterator[Ints]:
    """The rows of each inner domain that has capacity for `left` of the pods, the best first."""
    table, scarce = cache.table, pods.info.scarce
    domains = table.topology.domains(replica.key)
    numbers, of_row = np.unique(domains.of_row[rows], return_inverse=True)
    capacity = fit_count(cache, pods, rows)

    def lowest(per_row: Floats) -> Floats:
        best = np.full(len(numbers), np.inf)
        np.minimum.at(best, of_row[capacity > 0], per_row[capacity > 0])
        return best

    def total(by_row: dict[int, int]) -> Floats:
        return np.bincount(of_row, at_rows(by_row, rows, len(table.nodes)), len(numbers)).astype(np.float64)

    layers: list[Floats] = []
    if pods.spread:
        layers += map(lowest, pods.spread.preferences(rows, pods.named[0].index if pods.named else None))
    if not plain and (score := score_nodes(cache, pods, rows)) is not None:
        layers.append(lowest(-score))
    if pods.kept:
        layers.append(-np.clip(total(pods.kept), 0, left))
    if not scarce:
        layers.append(total(pods.peers))
    free = np.maximum(table.free(scarce)[rows], 0) if scarce else table.free_accelerators(rows)
    layers.append(np.bincount(of_row, free, len(numbers)).astype(np.float64))
    order = np.lexsort(layers[::-1])
    possible = (np.bincount(of_row, capacity, len(numbers)) >= left) & (numbers != domains.unlabelled)
    for place in order[possible[order]][:_TRIED]:
        yield rows[of_row == place]


def with_most_capacity(
    cache: ClusterCache, pods: PodClass, replica: ReplicaDomains, rows: Ints
) -> int | None:
    """The number of the inner domain that could take the most."""
    domains = cache.table.topology.domains(replica.key)
    counts = np.bincount(domains.of_row[rows], fit_count(cache, pods, rows), domains.unlabelled + 1)
    return largest_domain(counts.astype(np.float64))
