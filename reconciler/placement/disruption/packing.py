"""Ranks the RoleSets that a scale-in could delete, by how useful the capacity is that each would free.

Free devices are of use to a large group only if they lie together. So the best group to lose is on nodes that
are kept for a waiting group, else in the domain that is nearest to holding a large one, else on the nodes
that have most free. Placement fills the tightest domain first, so between them they sort the cluster.
"""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from reconciler.placement.cluster.allocations import Allocation
from reconciler.placement.cluster.arrays import Floats, Ints
from reconciler.placement.groups.group import Group
from reconciler.placement.groups.state import State
from reconciler.placement.solver.exclusions import nodes_named

# For groups that need no one domain, this many other services are asked which key matters.
_SAMPLED = 256


class Packing:
    """The candidates of one scale-in, by their places in `names`, and the capacity that they hold."""

    def __init__(self, state: State, namespace: str, service: str, names: Sequence[str]) -> None:
        groups = [state.groups.get((namespace, name)) for name in names]
        table, sample = state.cache.table, next(filter(None, groups), None)
        self._count, self._resource = len(names), _scarcest(state, sample) if sample else ""
        held = [
            (place, table.row[each.node], amount)
            for place, group in enumerate(groups)
            for _, each in (group.allocations() if group and self._resource else ())
            if each.node in table.row and (amount := self._amount(each))
        ]
        self._who, self._row, self._held = np.array(held, np.int64).reshape(-1, 3).T
        self._starts = np.searchsorted(self._who, np.arange(len(names) + 1))
        request = state.service_requests.get((namespace, service))
        successor = request.moving.successor if request and request.moving else None
        self._is_successor = np.array([name == successor for name in names])
        if not (sample and held):
            return
        self._domains = state.topology.intersections((key,) if (key := _key(state, sample)) else ())
        self._open = state.topology.present & ~nodes_named(state, state.cache.draining)
        self._sizes = self._domains.total(state.topology.allocatable(self._resource) * self._open)
        self._free = np.maximum(table.free(self._resource), 0)
        self._nominated = nodes_named(state, (n for each in state.nominations.values() for n in each.nodes))
        for allocation in _going(state):
            if allocation.node in table.row:
                self._free[table.row[allocation.node]] += self._amount(allocation)

    def order(self) -> Ints:
        """The candidates as things stand, the best to lose first. Equals keep their order."""
        layers: list[Floats] = []
        if len(self._who):
            domains, rows = self._domains, self._row
            # Of two domains with as much free, the larger can come to hold more.
            worth = domains.total(self._free * self._open) + self._sizes
            worth[domains.unlabelled] = 0
            # What is freed on a node that is being drained serves nobody, but that group must go anyway.
            by_pod = (self._free[rows], worth[domains.of_row[rows]], self._nominated[rows], ~self._open[rows])
            layers = [-self._mean(each) for each in by_pod]
        return np.lexsort((*layers, self._is_successor))

    def take(self, place: int) -> None:
        """Counts what the candidate holds as free."""
        for at in range(self._starts[place], self._starts[place + 1]):
            self._free[self._row[at]] += self._held[at]

    def _mean(self, by_pod: np.ndarray) -> Floats:
        """By candidate, over what it holds."""
        total = np.maximum(np.bincount(self._who, self._held, self._count), 1)
        return np.asarray(np.bincount(self._who, by_pod * self._held, self._count) / total, np.float64)

    def _amount(self, allocation: Allocation) -> int:
        return dict(allocation.requests).get(self._resource, 0)


def _scarcest(state: State, group: Group) -> str:
    """The accelerator that the group is packed by. Empty if it needs none."""
    infos = (state.pod_info(group.request, role.shape) for role in group.request.roles.values())
    return max(((each.size, each.scarce) for each in infos), default=((), ""))[1]


def _key(state: State, group: Group) -> str:
    """The key by whose domains capacity should lie together. Empty if only nodes matter."""
    if key := _own_key(group):
        return key
    services = islice(state.services.items(), _SAMPLED)
    others = (state.groups[namespace, next(iter(each.names))] for (namespace, _), each in services)
    found = filter(None, map(_own_key, others))
    # The finest domains are the hardest to free.
    return max(sorted(set(found)), key=lambda each: len(state.topology.domains(each).values), default="")


def _own_key(group: Group) -> str:
    policy = group.request.colocation
    return policy.key if policy and policy.scope == "RoleSet" else ""


def _going(state: State) -> set[Allocation]:
    """What other scale-ins are freeing, whose pods have yet to go."""
    pods = list(state.terminating)
    for key in state.deletions.named("RoleSet"):
        pods += state.members.get(key, {}).values()
    return {each.allocation for each in pods if each.allocation}
