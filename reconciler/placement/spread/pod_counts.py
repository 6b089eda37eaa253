"""The pods that one spread constraint counts, as the pods of one role and revision see them.

The census keeps a headcount up to date, so all the groups of a service share it and none counts anew.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.pods.scheduling_rules import Labels, PodTerm, SpreadRule
from reconciler.placement.cluster.allocations import LEAVING, Allocation
from reconciler.placement.cluster.pod_info import PodInfo
from reconciler.placement.cluster.topology import Floats, Topology
from reconciler.placement.groups.state import State
from reconciler.placement.spread.skew import SkewCounts, eligible


class CounterKey(NamedTuple):
    """All that decides which pods are outgoing."""

    namespace: str
    service: str
    # Only for a group that has no service.
    group: str
    cohort: str
    role: str
    revision: str | None
    # Only the scheduler's count decides where such a pod goes.
    unpinned: bool
    # The group itself, if it is a victim. Its own pods must still keep their distance.
    spared: str


def is_gone(state: State, occupant: Allocation, spared: str = "") -> bool:
    """Terminating pods and victims do not count, but for those of the RoleSet `spared`."""
    if occupant.standing is LEAVING:
        return True
    if not (victims := state.victims):
        return False
    namespace, group = occupant.namespace, occupant.labels.get(keys.ROLESET_NAME, "")
    return victims.includes("Pod", namespace, occupant.name) or (
        group != spared and victims.includes("RoleSet", namespace, group)
    )


def counted(state: State, term: PodTerm) -> Iterator[Allocation]:
    """The pods, real or promised, that a constraint counts."""
    return (each for each in state.ledger.census.search(term) if not is_gone(state, each))


class SpreadCounter:
    """`pinned` is None unless the scheduler checks too, and then the labels that narrow its view."""

    def __init__(
        self,
        state: State,
        viewpoint: CounterKey,
        rule: SpreadRule,
        need: PodInfo,
        pinned: tuple[str, ...] | None,
    ) -> None:
        self._state, self._viewpoint, self.rule = state, viewpoint, rule
        layout = state.ledger.table.layout
        # Those that will remain, and with the outgoing ones.
        self.remaining = _scale(layout, rule, need, (), bool(need.volumes))
        self.total = self.remaining.blank()
        self.scheduler = None if pinned is None else _scale(layout, rule, need, pinned, False)
        # Whether each will remain.
        self.stays: dict[Allocation, bool] = {}
        self.outgoing = 0
        # The role's remaining pods by index and domain, and by domain those up to one index.
        self._by_index: dict[int, dict[int, int]] | None = None
        self._last = -1

    def count(self, occupant: Allocation, node_labels: Labels, step: int) -> None:
        if step < 0:
            if (stays := self.stays.pop(occupant, None)) is None:
                return
        elif is_gone(self._state, occupant, self._viewpoint.spared):
            return
        else:
            stays = self.stays[occupant] = not self._outgoing(occupant)
        row = self._state.ledger.table.row[occupant.node]
        self.total.step(row, step)
        if self.scheduler:
            self.scheduler.step(row, step)
        if stays:
            self.remaining.step(row, step)
            if self._by_index is not None:
                self._index(self._by_index, occupant, step)
        else:
            self.outgoing += step

    def by_index(self, index: int) -> tuple[Floats, Floats]:
        """By domain, the role's remaining pods with at most this index, and with exactly this one."""
        if self._by_index is None:
            self._by_index = {}
            self._up_to: Floats = np.zeros_like(self.total.counts)
            for occupant, stays in self.stays.items():
                if stays:
                    self._index(self._by_index, occupant, 1)
        # Pods are seated in order, so few indexes lie between this one and the last.
        low, high = sorted((index, self._last))
        between = range(low + 1, high + 1)
        for each in between if len(between) < len(self._by_index) else self._by_index:
            for domain, count in self._by_index.get(each, {}).items() if each in between else ():
                self._up_to[domain] += count if index > self._last else -count
        self._last, same = index, np.zeros_like(self._up_to)
        for domain, count in self._by_index.get(index, {}).items():
            same[domain] = count
        return self._up_to, same

    def domain_of(self, occupant: Allocation) -> int:
        return int(self.total.domains.of_row[self._state.ledger.table.row[occupant.node]])

    def _index(self, by_index: dict[int, dict[int, int]], occupant: Allocation, step: int) -> None:
        index = occupant.replica_index
        if index is not None and occupant.labels.get(keys.ROLE_NAME) == self._viewpoint.role:
            counts, domain = by_index.setdefault(index, {}), self.domain_of(occupant)
            counts[domain] = counts.get(domain, 0) + step
            if index <= self._last:
                self._up_to[domain] += step

    def _outgoing(self, occupant: Allocation) -> bool:
        namespace, service, name, cohort, role, revision, unpinned, _ = self._viewpoint
        labels = occupant.pod.labels
        if unpinned or (
            labels.get(keys.SERVICE_NAME) != service if service else labels.get(keys.ROLESET_NAME) != name
        ):
            return False
        group = self._state.groups.get((namespace, labels.get(keys.ROLESET_NAME, "")))
        if group is not None and group.request.cohort != cohort:
            return True
        return labels.get(keys.ROLE_NAME) == role and occupant.revision != revision


def _scale(
    layout: Topology, rule: SpreadRule, need: PodInfo, pinned: tuple[str, ...], tied: bool
) -> SkewCounts:
    """With nothing counted. A pod that is `tied` to a volume is not held back by domains out of its reach."""
    shape = need.shape
    others = tuple([each.key for each in shape.spread if each.hard == rule.hard])
    anyone = replace(rule, selector=None, match_label_keys=())
    key = (anyone, others, shape.required_nodes, len(need.volumes), shape.tolerations, pinned, tied)
    scale: SkewCounts = layout.kept.get(key) or layout.keep(
        key,
        SkewCounts(
            layout,
            anyone,
            eligible(layout, need, rule),
            pinned,
            layout.selected(need.volumes) if tied else None,
        ),
    )
    return scale.blank()
