"""Topology spread constraints, for pods that are alike: where the next may go, and where it should.

The limit applies to the fleet that will remain, so outgoing pods only break ties. Where a pin leaves
kube-scheduler something to check, its count, which includes them, must pass as well.
"""

from dataclasses import dataclass, field

import numpy as np

from reconciler.api import keys
from reconciler.api.placement import GroupRequest
from reconciler.api.pods.scheduling_rules import Labels, SpreadRule
from reconciler.api.text import noun, plural
from reconciler.placement.cluster.allocations import Allocation
from reconciler.placement.cluster.pod_info import PodInfo
from reconciler.placement.cluster.topology import Domains, Floats, Ints, Mask, Rows
from reconciler.placement.groups.pins import pinned_by_label, pinned_keys
from reconciler.placement.groups.state import State
from reconciler.placement.spread.pod_counts import CounterKey, SpreadCounter
from reconciler.placement.spread.skew import SkewCounts

# Worse than any count.
_UNLABELLED = 2.0**30
_ONE_NODE = np.ones(1, np.bool_)


@dataclass(slots=True)
class _Own:
    """What one constraint counts of this role in this RoleSet."""

    headcount: SpreadCounter
    remaining: SkewCounts
    # With n domains, indexes form runs of n.
    run: int
    # By pod: whether it will remain.
    stays: dict[Allocation, bool] = field(default_factory=dict)
    # By domain: the pods of each run, and the outgoing ones of each index.
    by_run: dict[int, Floats] = field(default_factory=dict)
    outgoing: dict[int, list[int]] = field(default_factory=dict)

    def count(self, occupant: Allocation, row: int, step: int) -> None:
        if step < 0:
            stays = self.stays.pop(occupant, None)
        elif (stays := self.headcount.stays.get(occupant)) is not None:
            self.stays[occupant] = stays
        if stays is None:
            return
        if stays:
            self.remaining.step(row, step)
        if (index := occupant.replica_index) is not None:
            domain = self.headcount.domain_of(occupant)
            if index // self.run not in self.by_run:
                self.by_run[index // self.run] = np.zeros_like(self.remaining.counts)
            self.by_run[index // self.run][domain] += step
            if not stays:
                domains = self.outgoing.setdefault(index, [])
                (domains.append if step > 0 else domains.remove)(domain)

    def by_index(self, index: int) -> list[Floats]:
        """Three counts by domain that keep every prefix of an indexed role even.

        A RoleSet's prefixes are even if each run of indexes uses every domain once. The other two
        stagger the RoleSets, so that their first pods do not all share a domain.
        """
        in_run = self.by_run.get(index // self.run)
        in_run = np.zeros_like(self.remaining.counts) if in_run is None else in_run.copy()
        for domain in self.outgoing.get(index, ()):
            in_run[domain] -= 1
        return [in_run, *self.headcount.by_index(index)]


class PodSpread:
    """Lasts for one attempt, whose draft reports each seat that it adds or takes back."""

    def __init__(self, state: State, request: GroupRequest, role: str, need: PodInfo, labels: Labels) -> None:
        self._state, self._request, self._role = state, request, role
        self._by_label = pinned_by_label(state.ledger.table.layout, request, need)
        # Why the last pod was kept off every node that had room.
        self.refusal = ""
        # Those of the constraints that count any pod.
        self.keys: list[str] = []
        viewpoint = CounterKey(
            request.namespace,
            request.service,
            "" if request.service else request.name,
            request.cohort,
            role,
            labels.get(keys.TEMPLATE_HASH),
            request.pin == "None",
            request.name if state.victims.includes("RoleSet", request.namespace, request.name) else "",
        )
        self.headcounts = [self._headcount(viewpoint, rule, need, labels) for rule in need.shape.spread]
        # With 1 if the pods match its selector themselves.
        self._hard = [(each, int(each.rule.selects(labels))) for each in self.headcounts if each.rule.hard]
        self._own: list[_Own] | None = None

    def note(self, occupant: Allocation, step: int) -> None:
        if self._own and occupant.labels.get(keys.ROLE_NAME) == self._role:
            for own in self._own:
                own.count(occupant, self._state.ledger.table.row[occupant.node], step)

    @property
    def goes_by_cells(self) -> bool:
        """Whether two nodes in one of its `cells` are all one to it."""
        return not any(each.scheduler for each in self.headcounts)

    def cells(self) -> Domains:
        keys = tuple(dict.fromkeys(each.rule.key for each in self.headcounts))
        return self._state.ledger.table.layout.cells(keys, lenient=len(keys) > 1)

    def is_indifferent(self, rows: Ints) -> bool:
        """Whether the nodes are all one to the constraints."""
        for each in self.headcounts:
            if each.scheduler or len(set(each.total.domains.of_row[rows].tolist())) > 1:
                return False
        return True

    def admits(self, row: int) -> bool:
        return not self._hard or bool(self.admitted(slice(row, row + 1), _ONE_NODE)[0])

    def admitted(self, rows: Rows, roomy: Mask) -> Mask:
        """Those of the `roomy` nodes that the hard constraints leave open to one more pod."""
        for each, matches_itself in self._hard:
            if not np.count_nonzero(roomy):
                break
            roomy = roomy & each.remaining.admits(rows, matches_itself)
            if not np.count_nonzero(roomy):
                self.refusal = self._refusal(each.remaining)
            elif each.scheduler:
                passes = each.scheduler.admits(rows, matches_itself)
                roomy &= (passes | ~self._by_label[rows]) if each.rule.honors_affinity else passes
                if not np.count_nonzero(roomy):
                    self.refusal = self._scheduler_refusal(each.scheduler)
        return roomy

    def levels(self, rows: Rows) -> list[Floats]:
        """By node, lower is better: what remains under hard and under soft constraints, and the total."""
        hard, soft, total = np.zeros((3, len(self._by_label[rows])))
        for each in self.headcounts:
            domains, level = each.remaining.domains, each.remaining.level(rows)
            if each.rule.hard:
                hard += level
            else:
                soft += np.where(domains.of_row[rows] == domains.unlabelled, _UNLABELLED, level)
            total += each.total.level(rows)
        return [hard, soft, total]

    def preferences(self, rows: Rows, index: int | None) -> list[Floats]:
        """`levels`, and what keeps a later scale-in even: each RoleSet can only drop its own pods."""
        hard, soft, total = self.levels(rows)
        own, *by_index = np.zeros((1 if index is None else 4, len(total)))
        for each in self._own or self._count_own():
            of_row = each.remaining.domains.of_row[rows]
            own += each.remaining.counts[of_row]
            for layer, counts in zip(by_index, () if index is None else each.by_index(index), strict=True):
                layer += counts[of_row]
        return [hard, soft, *by_index, total, own]

    def _headcount(
        self, viewpoint: CounterKey, rule: SpreadRule, need: PodInfo, labels: Labels
    ) -> SpreadCounter:
        state, pinned = self._state, None
        if rule.hard and not rule.honors_affinity:
            pinned = tuple[str, ...]()
        elif rule.hard and np.count_nonzero(self._by_label):
            pinned = pinned_keys(self._request, self._role, need)
        name = (
            viewpoint,
            rule,
            need.devices.access,
            need.shape.spread,
            len(need.volumes),
            pinned,
            *map(labels.get, rule.match_label_keys),
        )
        if (headcount := state.ledger.census.kept(name, SpreadCounter)) is None:
            headcount = SpreadCounter(state, viewpoint, rule, need, pinned)
            if (term := rule.term(viewpoint.namespace, labels)) is None:
                return headcount
            state.ledger.census.keep(name, term, headcount)
        self.keys.append(rule.key)
        return headcount

    def _count_own(self) -> list[_Own]:
        self._own = [
            _Own(each, each.remaining.blank(), max(1, int(np.count_nonzero(each.total.present))))
            for each in self.headcounts
        ]
        for occupant in self._state.ledger.census.of_group(self._request.namespace, self._request.name):
            self.note(occupant, 1)
        return self._own

    def _refusal(self, scale: SkewCounts) -> str:
        rule, word = scale.rule, noun(scale.rule.key)
        start = f"role {self._role} would exceed maxSkew {rule.max_skew} by {word}"
        if scale.lacks_domains:
            domains = plural(int(scale.present.sum()), "domain")
            return f"{start}: it has {domains}, and minDomains is {rule.min_domains}"
        domain, count = scale.emptiest()
        pods = plural(count, "matching pod")
        return f"{start}: the emptiest, {domain}, has {pods} and cannot take the next"

    def _scheduler_refusal(self, scale: SkewCounts) -> str:
        rule = scale.rule
        why = "it counts outgoing pods too, and domains that a volume rules out"
        if scale.lacks_domains:
            why = f"the pin leaves it fewer domains than minDomains {rule.min_domains}"
        limit = f"maxSkew {rule.max_skew} by {noun(rule.key)}"
        return f"kube-scheduler would hold role {self._role} to {limit}: {why}"
