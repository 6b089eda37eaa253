"""What a pod that is left to the scheduler must still require."""

from collections import Counter

import numpy as np

from reconciler.api.pins import Pin
from reconciler.placement.cohorts import cohort_of, whereabouts
from reconciler.placement.fit import Nest
from reconciler.placement.group_spread import Balance, contradiction, node_ranks, open_nodes
from reconciler.placement.groups import Group
from reconciler.placement.messages import Wanted
from reconciler.placement.nesting import replicas_of
from reconciler.placement.nodes import EVERY
from reconciler.placement.skew import narrowed
from reconciler.placement.state import State
from reconciler.placement.wording import noun


def delegated(state: State, group: Group, pods: list[Wanted]) -> dict[str, Pin] | str:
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
    request, cohort = group.request, cohort_of(group.request, role)
    if cohort is None or request.colocation is None or not request.colocation.required:
        return {}
    if homes := whereabouts(state.ledger.census, request, cohort).homes:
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
    balances = [Balance(state, group, each) for each in group.request.spread if each.required]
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


def _best_without_nodes(balance: Balance) -> int | None:
    numbers = range(balance.domains.unlabelled + 1, len(balance.names))
    allowed = (number for number in numbers if balance.allowed[number])
    return min(allowed, key=lambda number: (balance.rank[number], balance.total[number]), default=None)
