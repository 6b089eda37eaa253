"""What a pod that is left to the scheduler must still require."""

from collections import Counter
from itertools import takewhile

import numpy as np
from msgspec.structs import replace

from reconciler.api.pins import Pin
from reconciler.api.placement import Decision, PendingPod
from reconciler.api.text import noun
from reconciler.placement.cluster.topology import EVERY
from reconciler.placement.groups.colocation import colocation_domains, colocation_set
from reconciler.placement.groups.group import Group
from reconciler.placement.groups.state import State
from reconciler.placement.solver.filters import Nest
from reconciler.placement.solver.replica_domains import replicas_of
from reconciler.placement.spread.policy import SpreadPolicyFilter, contradiction, node_ranks, open_nodes
from reconciler.placement.spread.skew import narrowed


def delegated(state: State, group: Group, pods: list[PendingPod]) -> dict[str, Pin] | str:
    """The pods' pins by name, or why they must wait instead."""
    request, policy = group.request, group.request.colocation
    if request.pin == "None":
        return {pod.name: Pin("None") for pod in pods}
    outer = {role: _outer(state, group, role) for role in {pod.role for pod in pods}}
    spread = _spread(state, group, [each for each in outer.values() if each])
    if spread is None:
        return "not delegated, because spreadPolicy leaves it no domain to require"
    members = {role: replicas_of(state, group, role, n.key) for role in outer if (n := request.nesting(role))}
    pins = {}
    for pod in pods:
        labels, nesting = spread | outer[pod.role], request.nesting(pod.role)
        if nesting and nesting.required:
            if homes := Nest(nesting.key, True, members[pod.role].get(pod.replica, Counter())).homes():
                labels.setdefault(nesting.key, homes[0])
            elif policy and policy.required and policy.key not in labels:
                # Pods with two affinity terms are let in anywhere until one pod matches both.
                return (
                    f"not delegated, because kube-scheduler cannot keep both the group in one "
                    f"{noun(policy.key)} and each replica in one {noun(nesting.key)}"
                )
        pins[pod.name] = Pin("Delegated", labels=tuple(labels.items()))
    return pins


def _outer(state: State, group: Group, role: str) -> dict[str, str]:
    """The domain of a required topology policy, if pods or volumes have settled it."""
    request, cohort = group.request, colocation_set(group.request, role)
    if cohort is None or request.colocation is None or not request.colocation.required:
        return {}
    if homes := colocation_domains(state.ledger.census, request, cohort).homes:
        return {cohort.key: homes[0]}
    if volumes := state.volumes_of(request, role if request.colocation.scope == "Role" else None):
        layout = state.ledger.table.layout
        domains = layout.domains(cohort.key)
        reach = np.flatnonzero(domains.total(layout.selected(volumes))[:-1])
        if len(reach) == 1:
            return {cohort.key: domains.values[reach[0]]}
    return {}


def _spread(state: State, group: Group, outer: list[dict[str, str]]) -> dict[str, str] | None:
    """One allowed domain for each required policy, such that a node could be in all of them."""
    balances = [SpreadPolicyFilter(state, group, each) for each in group.request.spread if each.required]
    if all(each.homes for each in balances):
        return {each.policy.key: each.homes[0] for each in balances}
    if contradiction(state, group, balances):
        return None
    table = state.ledger.table
    nodes = open_nodes(balances)
    for key, value in (item for labels in outer for item in labels.items()):
        domains = table.layout.domains(key)
        nodes = nodes & (domains.of_row == domains.number[value])
    options: list[tuple[float, float, dict[str, str]]] = []
    if nodes.any():
        ranks = node_ranks(balances)
        cells = table.layout.cells(tuple(each.policy.key for each in balances))
        free = cells.total(table.free_accelerators(EVERY))[cells.of_row]
        row = int(narrowed(nodes, [*ranks, -free, cells.of_row.astype(np.float64)]).argmax())
        labels = {each.policy.key: table.at(row).labels[each.policy.key] for each in balances}
        options.append((ranks[0][row], ranks[2][row], labels))
    # Which other domains one without nodes lies in is unknown, so it goes only with its like.
    empty = [_best_without_nodes(each) for each in balances]
    if not outer and None not in empty:
        picks = [(each, number) for each, number in zip(balances, empty, strict=True) if number is not None]
        labels = {each.policy.key: each.names[number] for each, number in picks}
        options.append((sum(e.rank[n] for e, n in picks), sum(e.total[n] for e, n in picks), labels))
    return min(options, key=lambda option: option[:2])[2] if options else None


def _best_without_nodes(balance: SpreadPolicyFilter) -> int | None:
    numbers = range(balance.domains.unlabelled + 1, len(balance.names))
    allowed = (number for number in numbers if balance.allowed[number])
    return min(allowed, key=lambda number: (balance.rank[number], balance.total[number]), default=None)


# On a cluster that is never quiet, autoscalers must still see the demand.
LONGEST_SECONDS = 10.0


class Deferrals:
    def __init__(self) -> None:
        # By UID, oldest first: until when the group may be held back.
        self._waiting: dict[str, float] = {}
        self._overdue: set[str] = set()

    def filter(self, uid: str, decision: Decision, promised: int, now: float) -> Decision:
        """`promised` counts the pods that have a pin and no node yet."""
        pinned = {name: pin for name, pin in decision.pins.items() if pin.kind != "Delegated"}
        if len(pinned) == len(decision.pins) or not promised:
            self.forget(uid)
        elif uid not in self._overdue:
            self._waiting.setdefault(uid, now + LONGEST_SECONDS)
            return replace(decision, pins=pinned)
        return decision

    def due(self, promised: int, now: float) -> list[str]:
        """The groups that should ask again. They are then held back no more."""
        ended = list(takewhile(lambda uid: not promised or self._waiting[uid] <= now, self._waiting))
        for uid in ended:
            del self._waiting[uid]
        self._overdue.update(ended)
        return ended

    def forget(self, uid: str) -> None:
        self._waiting.pop(uid, None)
        self._overdue.discard(uid)
