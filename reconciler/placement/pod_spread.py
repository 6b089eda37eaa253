"""Topology spread constraints, for pods that are alike: where the next may go, and where it should.

The limit applies to the fleet that will remain, so outgoing pods only break ties. Where a pin leaves
kube-scheduler something to check, its count, which includes them, must pass as well.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from reconciler.api import keys
from reconciler.api.scheduling_rules import Labels, PodTerm, SpreadRule
from reconciler.placement.census import Occupant, Standing
from reconciler.placement.messages import GroupRequest
from reconciler.placement.needs import Need
from reconciler.placement.nodes import Floats, Mask, Rows
from reconciler.placement.pinning import pinned_by_label, pinned_keys
from reconciler.placement.skew import Scale, eligible
from reconciler.placement.state import State
from reconciler.placement.wording import noun, plural

# Worse than any count.
_UNLABELLED = 2.0**30


@dataclass(slots=True)
class _Gauge:
    rule: SpreadRule
    # None if the constraint counts no pod.
    term: PodTerm | None
    matches_itself: int
    remaining: Scale
    total: Scale
    # The remaining pods of this role in this RoleSet.
    own: Scale
    scheduler: Scale | None
    # By pod of this role: its domain and index, and whether it is this RoleSet's and will remain.
    indexed: dict[Occupant, tuple[int, int, bool, bool]] = field(default_factory=dict)


def counted(state: State, term: PodTerm) -> Iterator[Occupant]:
    """The pods, real or promised, that a constraint counts. Terminating ones and victims are gone."""
    namespace = term.namespaces[0]
    pods, rolesets = state.doomed_pods(namespace), state.victims.names("RoleSet", namespace)
    for occupant in state.ledger.census.members(term):
        if not (
            occupant.standing is Standing.LEAVING
            or occupant in pods
            or (rolesets and occupant.labels.get(keys.ROLESET_NAME) in rolesets)
        ):
            yield occupant


class PodSpread:
    """Counts the ledger once. The draft then reports each seat that it adds or takes back."""

    def __init__(
        self, state: State, request: GroupRequest, role: str, need: Need, labels: Labels, indexed: bool
    ) -> None:
        self._state, self._request, self._role, self._indexed = state, request, role, indexed
        self._revision = labels.get(keys.TEMPLATE_HASH)
        layout = state.ledger.table.layout
        self._by_label = pinned_by_label(layout, request, need)
        # Why the last pod was kept off every node that had room.
        self.refusal = ""
        self._gauges = [self._gauge(rule, need, labels) for rule in need.shape.spread]
        for gauge in self._gauges:
            if gauge.term:
                self._count(gauge, list(counted(state, gauge.term)), 1)

    @property
    def keys(self) -> list[str]:
        return [gauge.rule.key for gauge in self._gauges if gauge.term]

    def note(self, occupant: Occupant, step: int) -> None:
        for gauge in self._gauges:
            if gauge.term and gauge.term.selects(occupant.namespace, occupant.labels):
                self._count(gauge, [occupant], step)

    def admitted(self, rows: Rows, roomy: Mask) -> Mask:
        """Those of the `roomy` nodes that the hard constraints leave open to one more pod."""
        for gauge in self._gauges:
            if not (gauge.rule.hard and roomy.any()):
                continue
            roomy = roomy & gauge.remaining.admits(rows, gauge.matches_itself)
            if not roomy.any():
                self.refusal = self._refusal(gauge.remaining)
            elif gauge.scheduler:
                passes = gauge.scheduler.admits(rows, gauge.matches_itself)
                roomy &= (passes | ~self._by_label[rows]) if gauge.rule.honors_affinity else passes
                if not roomy.any():
                    self.refusal = self._scheduler_refusal(gauge.scheduler)
        return roomy

    def levels(self, rows: Rows) -> list[Floats]:
        """By node, lower is better: what remains under hard and under soft constraints, and the total."""
        hard, soft, total = np.zeros((3, len(self._by_label[rows])))
        for gauge in self._gauges:
            domains, level = gauge.remaining.domains, gauge.remaining.level(rows)
            if gauge.rule.hard:
                hard += level
            else:
                soft += np.where(domains.of_row[rows] == domains.unlabelled, _UNLABELLED, level)
            total += gauge.total.level(rows)
        return [hard, soft, total]

    def preferences(self, rows: Rows, index: int | None) -> list[Floats]:
        """`levels`, and what keeps a later scale-in even: each RoleSet can only drop its own pods."""
        hard, soft, total = self.levels(rows)
        own = np.sum([gauge.own.level(rows) for gauge in self._gauges], axis=0)
        if index is None:
            return [hard, soft, total, own]
        return [
            hard,
            soft,
            *np.sum([_by_index(each, rows, index) for each in self._gauges], axis=0),
            total,
            own,
        ]

    def _gauge(self, rule: SpreadRule, need: Need, labels: Labels) -> _Gauge:
        layout, request = self._state.ledger.table.layout, self._request
        nodes = eligible(layout, need, rule)
        scheduler = None
        if rule.hard and not rule.honors_affinity:
            scheduler = Scale(layout, rule, nodes)
        elif rule.hard and self._by_label.any():
            scheduler = Scale(layout, rule, nodes, pinned_keys(request, self._role, need))
        # A pod cannot leave its volume, so the domains out of its reach do not hold it back.
        reachable = layout.selected(need.volumes) if need.volumes else None
        remaining, total, own = (Scale(layout, rule, nodes, reachable=reachable) for _ in range(3))
        term = rule.term(request.namespace, labels)
        return _Gauge(rule, term, int(rule.selects(labels)), remaining, total, own, scheduler)

    def _count(self, gauge: _Gauge, occupants: list[Occupant], step: int) -> None:
        row_of, name = self._state.ledger.table.row, self._request.name
        total, remaining, own = list[int](), list[int](), list[int]()
        for occupant in occupants:
            labels, row = occupant.labels, row_of[occupant.node]
            ours, alike = labels.get(keys.ROLESET_NAME) == name, labels.get(keys.ROLE_NAME) == self._role
            stays = not self._outgoing(occupant, ours, alike)
            total.append(row)
            if stays:
                remaining.append(row)
                if ours and alike:
                    own.append(row)
            if not (self._indexed and alike):
                continue
            if step < 0:
                gauge.indexed.pop(occupant, None)
            elif (index := occupant.replica_index) is not None:
                gauge.indexed[occupant] = (gauge.total.domains.of_row[row], index, ours, stays)
        gauge.total.count(total, step)
        gauge.remaining.count(remaining, step)
        gauge.own.count(own, step)
        if gauge.scheduler:
            gauge.scheduler.count(total, step)

    def _outgoing(self, occupant: Occupant, ours: bool, alike: bool) -> bool:
        request, labels = self._request, occupant.labels
        if request.pin == "None":
            # Only the scheduler's count decides where such a pod goes.
            return False
        if not ours:
            if not request.service or labels.get(keys.SERVICE_NAME) != request.service:
                return False
            group = self._state.groups.get((request.namespace, labels.get(keys.ROLESET_NAME, "")))
            if group and group.request.cohort != request.cohort:
                return True
        return alike and occupant.revision != self._revision

    def _refusal(self, scale: Scale) -> str:
        rule, word = scale.rule, noun(scale.rule.key)
        start = f"role {self._role} would exceed maxSkew {rule.max_skew} by {word}"
        if scale.lacks_domains:
            domains = plural(int(scale.present.sum()), "domain")
            return f"{start}: it has {domains}, and minDomains is {rule.min_domains}"
        domain, count = scale.emptiest()
        pods = plural(count, "matching pod")
        return f"{start}: the emptiest, {domain}, has {pods} and cannot take the next"

    def _scheduler_refusal(self, scale: Scale) -> str:
        rule = scale.rule
        why = "it counts outgoing pods too, and domains that a volume rules out"
        if scale.lacks_domains:
            why = f"the pin leaves it fewer domains than minDomains {rule.min_domains}"
        limit = f"maxSkew {rule.max_skew} by {noun(rule.key)}"
        return f"kube-scheduler would hold role {self._role} to {limit}: {why}"


def _by_index(gauge: _Gauge, rows: Rows, index: int) -> Floats:
    """Three counts by node that keep every prefix of an indexed role even.

    With n domains, a RoleSet's prefixes are even if each run of n indexes uses every domain once.
    The other two stagger the RoleSets, so that their first pods do not all share a domain.
    """
    scale = gauge.total
    domain, other, ours, stays = np.array(list(gauge.indexed.values()), np.int64).reshape(-1, 4).T
    run = max(1, int(scale.present.sum()))
    kinds = (
        ours * (other // run == index // run) * np.maximum(other != index, stays),
        stays * (other <= index),
        stays * (other == index),
    )
    counts: Floats = np.array([np.bincount(domain, kind, len(scale.counts)) for kind in kinds], np.float64)
    return counts[:, scale.domains.of_row[rows]]
