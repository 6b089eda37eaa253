"""The pods that one spread constraint counts, divided in the ways that choosing victims needs.

The census keeps it up to date, so each RoleSet of a large service chooses without counting the rest.
"""

from collections import Counter

from reconciler.api import keys
from reconciler.api.pods.scheduling_rules import Labels, PodTerm, SpreadRule
from reconciler.placement.cluster.allocations import SPARE, Allocation
from reconciler.placement.cluster.domain_counts import Counts
from reconciler.placement.cluster.pod_info import PodInfo
from reconciler.placement.cluster.topology import Mask
from reconciler.placement.groups.state import State
from reconciler.placement.spread.pod_counts import is_gone
from reconciler.placement.spread.skew import eligible

# A cohort, a role and a revision.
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
    """Kept places, terminating pods and victims are left out."""

    def __init__(self, state: State, key: str, nodes: Mask) -> None:
        self._state, self._key, self._nodes = state, key, nodes
        self.total = Counts()
        self.by_generation: dict[Generation, Counts] = {}
        self.generation_of: dict[Allocation, Generation] = {}
        self._by_size: dict[Roles, _BySize] = {}

    def count(self, occupant: Allocation, node_labels: Labels, step: int) -> None:
        state, labels = self._state, occupant.labels
        if step < 0:
            if (generation := self.generation_of.pop(occupant, None)) is None:
                return
        elif (
            occupant.standing is SPARE
            or is_gone(state, occupant)
            or not self._nodes[state.ledger.table.row[occupant.node]]
        ):
            return
        else:
            group = state.groups.get((occupant.namespace, labels.get(keys.ROLESET_NAME, "")))
            generation = (
                group.request.cohort if group else None,
                labels.get(keys.ROLE_NAME),
                occupant.revision,
            )
            self.generation_of[occupant] = generation
        domain = node_labels[self._key]
        self.total.add(domain, step)
        self.by_generation.setdefault(generation, Counts()).add(domain, step)
        if not self.by_generation[generation]:
            del self.by_generation[generation]
        for roles, by_size in self._by_size.items():
            if generation[1] in roles:
                by_size.add(labels.get(keys.ROLESET_NAME), domain, step)

    def domain_of(self, occupant: Allocation) -> str:
        table = self._state.ledger.table
        return table.at(table.row[occupant.node]).labels[self._key]

    def by_size(self, roles: Roles) -> _BySize:
        if roles not in self._by_size:
            by_size = self._by_size[roles] = _BySize()
            for occupant, generation in self.generation_of.items():
                if generation[1] in roles:
                    by_size.add(occupant.labels.get(keys.ROLESET_NAME), self.domain_of(occupant), 1)
        return self._by_size[roles]


def remaining_pods(state: State, rule: SpreadRule, term: PodTerm, need: PodInfo) -> RemainingPods:
    """To be read at once."""
    census, name = state.ledger.census, (RemainingPods, rule, term, need.shape, len(need.volumes))
    return census.kept(name, RemainingPods) or census.keep(
        name, term, RemainingPods(state, rule.key, eligible(state.ledger.table.layout, need, rule))
    )
