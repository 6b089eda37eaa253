"""The arithmetic of one topology spread constraint, as kube-scheduler's filter does it."""

import numpy as np

from reconciler.api.pods.scheduling_rules import SpreadRule
from reconciler.placement.cluster.arrays import Floats, Ints, Mask, Rows
from reconciler.placement.cluster.pod_info import PodInfo
from reconciler.placement.cluster.topology import NodeTopology


def eligible(topology: NodeTopology, info: PodInfo, rule: SpreadRule) -> Mask:
    """The nodes whose pods count. They carry the keys of all the pod's constraints of this kind."""
    shape = info.shape
    mask = topology.carrying(tuple(each.key for each in shape.spread if each.hard == rule.hard))
    if rule.honors_affinity:
        mask = mask & topology.selected(info.selectors)
    if rule.honors_taints:
        mask = mask & topology.usable((), shape.tolerations)
    return mask


class SkewCounts:
    """The pods that one constraint matches, by domain, and whether a domain may take one more.

    A pin on the labels `pinned` hides every node with other values from kube-scheduler, so each such area
    has its own minimum. Only domains with a node in `reachable` can be the minimum.
    """

    def __init__(
        self,
        topology: NodeTopology,
        rule: SpreadRule,
        nodes: Mask,
        pinned: tuple[str, ...] = (),
        reachable: Mask | None = None,
    ) -> None:
        self.rule, self._nodes = rule, nodes
        self.domains = (
            topology.intersections((*pinned, rule.key), lenient=True)
            if pinned
            else topology.domains(rule.key)
        )
        self.counts: Floats = np.zeros(self.domains.unlabelled + 1)
        self._view = self.counts.data
        self._counted_in = np.where(nodes, self.domains.of_row, -1).data
        self.present = self.domains.total(nodes) > 0
        self._rivals = self.present if reachable is None else self.domains.total(nodes & reachable) > 0
        self._area: Ints = np.zeros(len(self.counts), np.int64)
        if pinned:
            self._area[self.domains.of_row] = topology.intersections(pinned, lenient=True).of_row
        self._too_few = np.bincount(self._area, self.present) < rule.min_domains

    def blank(self) -> "SkewCounts":
        """One like it, with nothing counted."""
        other = SkewCounts.__new__(SkewCounts)
        counts = np.zeros(len(self.counts))
        vars(other).update(vars(self), counts=counts, _view=counts.data)
        return other

    def step(self, row: int, step: int) -> None:
        if (number := self._counted_in[row]) >= 0:
            self._view[number] += step

    def level(self, rows: Rows) -> Floats:
        """For each node, the pods in its domain."""
        return self.counts[self.domains.of_row[rows]]

    def admits(self, rows: Rows, own: int) -> Mask:
        """`own` is 1 if the new pod matches its own selector."""
        rivals = np.where(self._rivals, self.counts, np.inf)
        if len(self._too_few) == 1:
            floor = np.array([rivals.min()])
        else:
            floor = np.full(len(self._too_few), np.inf)
            np.minimum.at(floor, self._area, rivals)
        floor[self._too_few] = 0
        within: Mask = self.counts + own - floor[self._area] <= self.rule.max_skew
        return within[self.domains.of_row[rows]]

    @property
    def lacks_domains(self) -> bool:
        return bool(self._too_few[self._area[self.present]].any())

    def emptiest(self) -> tuple[str, int]:
        number = int(np.where(self._rivals, self.counts, np.inf)[:-1].argmin())
        return self.domains.values[number], int(self.counts[number])
