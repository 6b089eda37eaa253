"""The cluster as its operator asks about it: where GPUs are idle, and how uneven each spread is.

Nothing here changes a decision.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from reconciler.api import keys
from reconciler.placement.cluster.topology import EVERY, is_accelerator
from reconciler.placement.groups.group import Group
from reconciler.placement.groups.location import group_counts
from reconciler.placement.groups.state import State
from reconciler.placement.solver.pod_classes import labelled
from reconciler.placement.spread.pod_counts import counted
from reconciler.placement.spread.policy import SpreadPolicyFilter
from reconciler.placement.spread.skew import SkewCounts, eligible

# No label can have this value.
NO_ZONE = "(none)"
_CLOSING = {f"node.kubernetes.io/{why}" for why in ("unschedulable", "not-ready", "unreachable")}


@dataclass(frozen=True)
class ZoneGpus:
    total: int
    # Neither in use nor promised, on a node that takes new pods.
    free: int
    # The part of `free` on nodes that are partly taken, which a pod that wants a whole node cannot use.
    fragmented: int
    # Idle on a node that is cordoned or down.
    unavailable: int


@dataclass(frozen=True)
class Skew:
    of: Literal["groups", "pods"]
    # Empty for groups.
    role: str
    key: str
    required: bool
    limit: int
    # How many more the fullest domain has than the emptiest.
    actual: int


def gpus_by_zone(state: State) -> dict[str, ZoneGpus]:
    table = state.ledger.table
    total, closed = np.zeros(len(table.nodes), np.int64), np.zeros(len(table.nodes), np.bool_)
    for row, node in enumerate(table.nodes):
        if node:
            total[row] = sum([amount for name, amount in node.allocatable if is_accelerator(name)])
            if node.taints:
                closed[row] = any(taint.key in _CLOSING for taint in node.taints)
    zones, idle = table.layout.domains(keys.ZONE), table.free_accelerators(EVERY)
    free = idle * ~closed
    columns = [zones.total(each) for each in (total, free, free * (idle < total), idle * closed)]
    return {
        name: ZoneGpus(*(int(column[number]) for column in columns))
        for number, name in enumerate([*zones.values, NO_ZONE])
    }


def spreaders(state: State) -> list[Group]:
    """The groups whose rules are in force: each service's newest, and every one that has no service."""
    groups = (
        state.groups[namespace, name]
        for (namespace, service), family in state.services.items()
        for name in ([next(reversed(family.names))] if service else family.names)
    )
    return [group for group in groups if group.request.spreads]


def skews(state: State, group: Group) -> list[Skew]:
    """Nothing for a group that has gone. Outgoing pods and groups count, since they still serve."""
    if state.groups.get(group.key) is not group:
        return []
    return [*_of_groups(state, group), *_of_pods(state, group)]


def _of_groups(state: State, group: Group) -> Iterator[Skew]:
    request = group.request
    for policy in request.spread if request.service else ():
        counts = Counter(group_counts(state, request.namespace, request.service, policy.key).total)
        balance = SpreadPolicyFilter(state, group, policy, afresh=True)
        fullest = max(counts.values(), default=0)
        emptiest = min(
            (counts[balance.names[each]] for each in np.flatnonzero(balance.counted)), default=fullest
        )
        yield Skew("groups", "", policy.key, policy.required, policy.max_skew, fullest - emptiest)


def _of_pods(state: State, group: Group) -> Iterator[Skew]:
    request, table = group.request, state.ledger.table
    for name, role in request.roles.items():
        if not (role.pods and role.shape.spread):
            continue
        need = state.catalog.need(request.namespace, role.shape)
        for rule in need.shape.spread:
            if term := rule.term(request.namespace, labelled(request, name, role.labels)):
                scale = SkewCounts(table.layout, rule, eligible(table.layout, need, rule))
                scale.count([table.row[each.node] for each in counted(state, term)])
                counts = scale.counts[scale.present]
                actual = int(np.ptp(counts)) if len(counts) else 0
                yield Skew("pods", name, rule.key, rule.hard, rule.max_skew, actual)
