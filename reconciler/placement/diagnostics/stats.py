"""The cluster as its operator asks about it: where GPUs are idle, and how uneven each spread is.

Nothing here changes a decision.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from reconciler.api import keys
from reconciler.api.pins import PlacedReason
from reconciler.placement.cluster.arrays import EVERY
from reconciler.placement.cluster.node_health import CLOSED, has_taint
from reconciler.placement.cluster.topology import is_accelerator
from reconciler.placement.cycle.scheduler import Scheduler
from reconciler.placement.groups.group import Group
from reconciler.placement.groups.location import group_counts
from reconciler.placement.groups.state import State
from reconciler.placement.spread.pod_counts import counted
from reconciler.placement.spread.policy import SpreadPolicyFilter
from reconciler.placement.spread.skew import SkewCounts, eligible

# No label can have this value.
NO_ZONE = "(none)"


@dataclass(frozen=True)
class Stats:
    """The engine's totals."""

    # By reason. Every reason is present.
    groups: dict[str, int]
    reservations: int
    stale_pins_total: int
    nodes: int
    free_gpus: int


@dataclass(frozen=True)
class ZoneGpus:
    """One zone's accelerators."""

    total: int
    # Neither in use nor assumed, on a node that takes new pods.
    free: int
    # The part of `free` on nodes that are partly taken, which a pod that wants a whole node cannot use.
    fragmented: int
    # Idle on a node that is cordoned or down.
    unavailable: int


@dataclass(frozen=True)
class Skew:
    """How uneven the groups under one spread policy are, or the pods under one constraint."""

    of: Literal["groups", "pods"]
    # Empty for groups.
    role: str
    key: str
    required: bool
    limit: int
    # How many more the fullest domain has than the emptiest.
    actual: int


def stats_of(state: State, scheduler: Scheduler) -> Stats:
    reservations = (each for group in scheduler.reserving for each in group.all_reservations())
    return Stats(
        groups={reason: scheduler.reasons[reason] for reason in get_args(PlacedReason)},
        reservations=sum(each.allocation is not None for each in reservations),
        stale_pins_total=state.stale_pins,
        nodes=len(state.cache.table.row),
        free_gpus=int(state.cache.table.free_accelerators(EVERY).sum()),
    )


def gpus_by_zone(state: State) -> dict[str, ZoneGpus]:
    table = state.cache.table
    total, closed = np.zeros(len(table.nodes), np.int64), np.zeros(len(table.nodes), np.bool_)
    for row, node in enumerate(table.nodes):
        if node:
            total[row] = sum([amount for name, amount in node.allocatable if is_accelerator(name)])
            closed[row] = has_taint(node, CLOSED)
    zones, idle = table.topology.domains(keys.ZONE), table.free_accelerators(EVERY)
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
        policy_filter = SpreadPolicyFilter(state, group, policy, afresh=True)
        fullest = max(counts.values(), default=0)
        emptiest = min(
            (counts[policy_filter.names[each]] for each in np.flatnonzero(policy_filter.counted)),
            default=fullest,
        )
        yield Skew("groups", "", policy.key, policy.required, policy.max_skew, fullest - emptiest)


def _of_pods(state: State, group: Group) -> Iterator[Skew]:
    request, table = group.request, state.cache.table
    for name, role in request.roles.items():
        if not (role.pods and role.shape.spread):
            continue
        info = state.pod_info(request, role.shape)
        for rule in info.shape.spread:
            if term := rule.term(request.namespace, request.labelled(name, role.labels)):
                skew = SkewCounts(table.topology, rule, eligible(table.topology, info, rule))
                for each in counted(state, term):
                    skew.step(table.row[each.node], 1)
                counts = skew.counts[skew.present]
                actual = int(np.ptp(counts)) if len(counts) else 0
                yield Skew("pods", name, rule.key, rule.hard, rule.max_skew, actual)
