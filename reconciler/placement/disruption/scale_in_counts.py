"""The pods that one spread constraint counts, divided in the ways that a scale-in needs.

The pod index keeps it up to date, so each RoleSet of a large service chooses without counting the rest.
"""

from collections import Counter

from reconciler.api import keys
from reconciler.api.pods.scheduling_rules import Labels, PodTerm, SpreadRule
from reconciler.placement.cluster.allocations import RESERVED, Allocation
from reconciler.placement.cluster.arrays import Mask
from reconciler.placement.cluster.domain_counts import Counts
from reconciler.placement.cluster.pod_info import PodInfo
from reconciler.placement.groups.state import State
from reconciler.placement.spread.pod_counts import is_gone
from reconciler.placement.spread.skew import eligible

# A rollout generation, a role and a revision.
Generation = tuple[str | None, str | None, str | None]
Roles = frozenset[str | None]


class _BySize:
    """The pods of some roles, by how many of them their RoleSet has."""

    def __init__(self) -> None:
        self.of_group: dict[str | None, Counts] = {}
        self._by_size: dict[int, Counts] = {}
        # The RoleSets whose pods are missing from `_by_size` until it is next read.
        self._changed: set[str | None] = set()

    def add(self, group: str | None, domain: str, step: int) -> None:
        if group not in self.of_group:
            self.of_group[group] = Counts()
        if group not in self._changed:
            self._changed.add(group)
            self._file(group, -1)
        self.of_group[group].add(domain, step)
        if not self.of_group[group]:
            del self.of_group[group]
            self._changed.remove(group)

    def in_smaller_groups(self, size: int) -> Counter[str]:
        while self._changed:
            self._file(self._changed.pop(), 1)
        found = Counter[str]()
        for each, counts in self._by_size.items():
            if each < size:
                found.update(counts)
        return found

    def _file(self, group: str | None, sign: int) -> None:
        own = self.of_group[group]
        counts = self._by_size.setdefault(size := sum(own.values()), Counts())
        for domain, count in own.items():
            counts.add(domain, sign * count)
        if not counts:
            del self._by_size[size]


class RemainingPods:
    """One constraint's pods by domain, without reserved capacity, terminating pods and pending deletions."""

    def __init__(self, state: State, key: str, nodes: Mask) -> None:
        self._state, self._key, self._nodes = state, key, nodes
        self.total = Counts()
        self.by_generation: dict[Generation, Counts] = {}
        self.generation_of: dict[Allocation, Generation] = {}
        self._by_size: dict[Roles, _BySize] = {}

    def count(self, allocation: Allocation, node_labels: Labels, step: int) -> None:
        state, labels = self._state, allocation.labels
        if step < 0:
            if (generation := self.generation_of.pop(allocation, None)) is None:
                return
        elif (
            allocation.status is RESERVED
            or is_gone(state, allocation)
            or not self._nodes[state.cache.table.row[allocation.node]]
        ):
            return
        else:
            group = state.groups.get((allocation.namespace, labels.get(keys.ROLESET_NAME, "")))
            generation = (
                group.request.cohort if group else None,
                labels.get(keys.ROLE_NAME),
                allocation.revision,
            )
            self.generation_of[allocation] = generation
        domain = node_labels[self._key]
        self.total.add(domain, step)
        self.by_generation.setdefault(generation, Counts()).add(domain, step)
        if not self.by_generation[generation]:
            del self.by_generation[generation]
        for roles, by_size in self._by_size.items():
            if generation[1] in roles:
                by_size.add(labels.get(keys.ROLESET_NAME), domain, step)

    def domain_of(self, allocation: Allocation) -> str:
        table = self._state.cache.table
        return table.at(table.row[allocation.node]).labels[self._key]

    def by_size(self, roles: Roles) -> _BySize:
        if roles not in self._by_size:
            by_size = self._by_size[roles] = _BySize()
            for allocation, generation in self.generation_of.items():
                if generation[1] in roles:
                    by_size.add(allocation.labels.get(keys.ROLESET_NAME), self.domain_of(allocation), 1)
        return self._by_size[roles]


def remaining_pods(state: State, rule: SpreadRule, term: PodTerm, info: PodInfo) -> RemainingPods:
    """The constraint's pods, as a live view that the next change overwrites."""
    pod_index, name = state.cache.pod_index, (RemainingPods, rule, term, info.shape, len(info.volumes))
    return pod_index.counter(name, RemainingPods) or pod_index.register(
        name, term, RemainingPods(state, rule.key, eligible(state.topology, info, rule))
    )
