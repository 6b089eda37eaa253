"""Disruption budgets, canaries, deadlines, start order and moves, counted from stored conditions."""

from collections import Counter

from prometheus_client import Metric

from reconciler.api import keys
from reconciler.api.views import View
from reconciler.plan.deadline import EXCEEDED
from reconciler.plan.disruption import DISRUPTION_ALLOWED, OVERLAP
from reconciler.plan.rebalancing import REBALANCING
from reconciler.plan.start_order import WAITING
from reconciler.runtime.glance import Conditions
from reconciler.runtime.metrics import by, counter, gauge

MOVE_CAUSES = ("Stranded", "Skewed", "Split")
# Each metric with its description, its condition, and the reasons that it counts. Several make a label.
_GAUGES = {
    "disruption_budgets": (
        "Owners with a disruptionTolerance.",
        DISRUPTION_ALLOWED,
        ("WithinBudget", "BudgetSpent", OVERLAP, "Failure"),
    ),
    "rebalancing_services": (
        "StormServices that rebalance.",
        REBALANCING,
        ("Moving", "CoolingDown", "Halted", "Idle"),
    ),
    "partitioned_services": (
        "StormServices whose rollout a partition holds.",
        "Partitioned",
        ("Partitioned",),
    ),
    "deadline_exceeded_services": (
        "StormServices past their progress deadline.",
        "Progressing",
        (EXCEEDED,),
    ),
    "waiting_groups": ("RoleSets with a role that waits to start.", WAITING, ("StartsAfter",)),
}
_COUNTED = frozenset((kind, reason) for _, kind, reasons in _GAUGES.values() for reason in reasons)


class Operations:
    def __init__(self, moves: dict[str, int]) -> None:
        self._moves = moves
        self._counts: Counter[tuple[str, str]] = Counter()
        # By UID, for the few that have any.
        self._said: dict[str, list[tuple[str, str]]] = {}

    def note(self, uid: str, status: Conditions | None) -> None:
        """None for an object that has gone, or is another shard's."""
        if before := self._said.pop(uid, None):
            self._counts.subtract(before)
        conditions = status.conditions if status else ()
        if said := [pair for each in conditions if (pair := (each.type, each.reason)) in _COUNTED]:
            self._said[uid] = said
            self._counts.update(said)

    def started(self, roleset: View) -> None:
        """It has become ready for the first time."""
        cause = roleset.annotations.get(keys.REBALANCES, "Stranded")
        if keys.SUCCEEDS in roleset.annotations and cause in self._moves:
            self._moves[cause] += 1

    def families(self, **who: str) -> list[Metric]:
        found = [counter("group_moves", "Successors that became ready.", by("cause", self._moves, **who))]
        for name, (about, kind, reasons) in _GAUGES.items():
            counts = {reason: self._counts[kind, reason] for reason in reasons}
            samples = by("state", counts, **who) if len(reasons) > 1 else [(who, counts[reasons[0]])]
            found.append(gauge(name, about, samples))
        return found
