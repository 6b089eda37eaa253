"""The pods that one spread constraint counts, as the pods of one role and revision see them.

The pod index keeps each counter up to date, so all the groups of a service share it and none counts anew.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.pods.scheduling_rules import Labels, PodTerm, SpreadRule
from reconciler.placement.cluster.allocations import TERMINATING, Allocation
from reconciler.placement.cluster.arrays import Floats
from reconciler.placement.cluster.pod_info import PodInfo
from reconciler.placement.cluster.topology import NodeTopology
from reconciler.placement.groups.state import State
from reconciler.placement.spread.skew import SkewCounts, eligible


class CounterKey(NamedTuple):
    """All that decides which pods are outgoing."""

    namespace: str
    service: str
    # Only for a group that has no service.
    group: str
    generation: str
    role: str
    revision: str | None
    # Only the scheduler's count decides where such a pod goes.
    unpinned: bool
    # The group itself, if it is marked for deletion. Its own pods must still keep their distance.
    spared: str


def is_gone(state: State, allocation: Allocation, spared: str = "") -> bool:
    """Whether a pod is terminating or marked for deletion, except for those of the RoleSet `spared`."""
    if allocation.status is TERMINATING:
        return True
    if not (deletions := state.deletions):
        return False
    namespace, group = allocation.namespace, allocation.labels.get(keys.ROLESET_NAME, "")
    return deletions.includes("Pod", namespace, allocation.name) or (
        group != spared and deletions.includes("RoleSet", namespace, group)
    )


def counted(state: State, term: PodTerm) -> Iterator[Allocation]:
    """The pods, real or assumed, that a constraint counts."""
    return (each for each in state.cache.pod_index.search(term) if not is_gone(state, each))


class SpreadCounter:
    """The counts by domain of one constraint: of the pods that will remain, of all, and as kube-scheduler has
    them.

    `pinned` is None unless kube-scheduler checks too, and then the labels that narrow its view.
    """

    def __init__(
        self,
        state: State,
        counter_key: CounterKey,
        rule: SpreadRule,
        info: PodInfo,
        pinned: tuple[str, ...] | None,
    ) -> None:
        self._state, self._key, self.rule = state, counter_key, rule
        topology = state.topology
        # Those that will remain, and with the outgoing ones.
        self.remaining = _blank_counts(topology, rule, info, (), bool(info.volumes))
        self.total = self.remaining.blank()
        self.scheduler = None if pinned is None else _blank_counts(topology, rule, info, pinned, False)
        # Whether each will remain.
        self.stays: dict[Allocation, bool] = {}
        self.outgoing = 0
        # The role's remaining pods by index and domain, and by domain those up to one index.
        self._by_index: dict[int, dict[int, int]] | None = None
        self._last = -1

    def count(self, allocation: Allocation, node_labels: Labels, step: int) -> None:
        if step < 0:
            if (stays := self.stays.pop(allocation, None)) is None:
                return
        elif is_gone(self._state, allocation, self._key.spared):
            return
        else:
            stays = self.stays[allocation] = not self._outgoing(allocation)
        row = self._state.cache.table.row[allocation.node]
        self.total.step(row, step)
        if self.scheduler:
            self.scheduler.step(row, step)
        if stays:
            self.remaining.step(row, step)
            if self._by_index is not None:
                self._index(self._by_index, allocation, step)
        else:
            self.outgoing += step

    def by_index(self, index: int) -> tuple[Floats, Floats]:
        """By domain, the role's remaining pods with at most this index, and with exactly this one."""
        if self._by_index is None:
            self._by_index = {}
            self._up_to: Floats = np.zeros_like(self.total.counts)
            for allocation, stays in self.stays.items():
                if stays:
                    self._index(self._by_index, allocation, 1)
        # Pods are assigned in order, so few indexes lie between this one and the last.
        low, high = sorted((index, self._last))
        between = range(low + 1, high + 1)
        for each in between if len(between) < len(self._by_index) else self._by_index:
            for domain, count in self._by_index.get(each, {}).items() if each in between else ():
                self._up_to[domain] += count if index > self._last else -count
        self._last, same = index, np.zeros_like(self._up_to)
        for domain, count in self._by_index.get(index, {}).items():
            same[domain] = count
        return self._up_to, same

    def domain_of(self, allocation: Allocation) -> int:
        return int(self.total.domains.of_row[self._state.cache.table.row[allocation.node]])

    def _index(self, by_index: dict[int, dict[int, int]], allocation: Allocation, step: int) -> None:
        index = allocation.replica_index
        if index is not None and allocation.labels.get(keys.ROLE_NAME) == self._key.role:
            counts, domain = by_index.setdefault(index, {}), self.domain_of(allocation)
            counts[domain] = counts.get(domain, 0) + step
            if index <= self._last:
                self._up_to[domain] += step

    def _outgoing(self, allocation: Allocation) -> bool:
        namespace, service, name, generation, role, revision, unpinned, _ = self._key
        labels = allocation.pod.labels
        if unpinned or (
            labels.get(keys.SERVICE_NAME) != service if service else labels.get(keys.ROLESET_NAME) != name
        ):
            return False
        group = self._state.groups.get((namespace, labels.get(keys.ROLESET_NAME, "")))
        if group is not None and group.request.cohort != generation:
            return True
        return labels.get(keys.ROLE_NAME) == role and allocation.revision != revision


def _blank_counts(
    topology: NodeTopology, rule: SpreadRule, info: PodInfo, pinned: tuple[str, ...], tied: bool
) -> SkewCounts:
    """With nothing counted. A pod that is `tied` to a volume is not held back by domains out of its reach."""
    shape = info.shape
    others = tuple([each.key for each in shape.spread if each.hard == rule.hard])
    anyone = replace(rule, selector=None, match_label_keys=())
    key = (anyone, others, shape.required_nodes, len(info.volumes), shape.tolerations, pinned, tied)
    counts: SkewCounts = topology.memo.get(key) or topology.memoize(
        key,
        SkewCounts(
            topology,
            anyone,
            eligible(topology, info, rule),
            pinned,
            topology.selected(info.volumes) if tied else None,
        ),
    )
    return counts.blank()
