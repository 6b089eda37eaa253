"""The inner domain of one replica: where its members are, and which domains could hold the rest."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from reconciler.api import keys
from reconciler.placement.cluster.cache import ClusterCache
from reconciler.placement.cluster.topology import Floats, Ints
from reconciler.placement.groups.colocation import required_value
from reconciler.placement.groups.group import Group
from reconciler.placement.groups.state import State
from reconciler.placement.solver.filters import Nest, PodClass, liking, slots

# Inner domains that are packed before giving up. Only rules between pods make a roomy one fail.
_TRIED = 16


def replicas_of(state: State, group: Group, role: str, key: str) -> dict[str, Counter[str | None]]:
    """By replica of the role, its members in each inner domain. None is a node without the label."""
    label, found = state.ledger.table.label, dict[str, Counter[str | None]]()
    for resident in group.staying():
        if resident.role == role:
            tenant = resident.tenant
            members = found.setdefault(tenant.labels.get(keys.PODSET_NAME, tenant.name), Counter())
            if resident.occupant and resident.occupant.node in state.ledger.table.row:
                members[label(resident.occupant.node, key)] += 1
            elif (value := required_value(tenant, key)) is not None:
                members[value] += 1
    for each in group.promises():
        if each.pod.role == role and each.occupant:
            found.setdefault(each.pod.replica, Counter())[label(each.occupant.node, key)] += 1
    return found


def holding(
    ledger: ClusterCache, batch: PodClass, nest: Nest, rows: Ints, left: int, plain: bool
) -> Iterator[Ints]:
    """The rows of each inner domain that has room for `left` of the pods, the best first."""
    table, scarce = ledger.table, batch.need.scarce
    domains = table.layout.domains(nest.key)
    numbers, of_row = np.unique(domains.of_row[rows], return_inverse=True)
    room = slots(ledger, batch, rows)

    def lowest(per_row: Floats) -> Floats:
        best = np.full(len(numbers), np.inf)
        np.minimum.at(best, of_row[room > 0], per_row[room > 0])
        return best

    def total(by_row: dict[int, int]) -> Floats:
        column = np.zeros(len(table.nodes))
        column[list(by_row)] = list(by_row.values())
        return np.bincount(of_row, column[rows], len(numbers)).astype(np.float64)

    layers: list[Floats] = []
    if batch.spread:
        layers += map(lowest, batch.spread.preferences(rows, batch.pods[0].index if batch.pods else None))
    if not plain and (score := liking(ledger, batch, rows)) is not None:
        layers.append(lowest(-score))
    if batch.kept:
        layers.append(-np.clip(total(batch.kept), 0, left))
    if not scarce:
        layers.append(total(batch.peers))
    free = np.maximum(table.free(scarce)[rows], 0) if scarce else table.free_accelerators(rows)
    layers.append(np.bincount(of_row, free, len(numbers)).astype(np.float64))
    order = np.lexsort(layers[::-1])
    possible = (np.bincount(of_row, room, len(numbers)) >= left) & (numbers != domains.unlabelled)
    for place in order[possible[order]][:_TRIED]:
        yield rows[of_row == place]


def roomiest(ledger: ClusterCache, batch: PodClass, nest: Nest, rows: Ints) -> int | None:
    """The inner domain that could take the most. Nodes without the label are the last resort."""
    domains = ledger.table.layout.domains(nest.key)
    room = np.bincount(domains.of_row[rows], slots(ledger, batch, rows), domains.unlabelled + 1)
    if not room.any():
        return None
    return int(room[:-1].argmax()) if room[:-1].any() else domains.unlabelled
