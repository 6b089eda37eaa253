"""Where the successors of healthy groups would go, and keeping that capacity until they ask for it."""

import math
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
from msgspec.structs import replace

from reconciler.api.cluster_views import Extras
from reconciler.api.disruption import ServiceRequest
from reconciler.api.placement import Nominated, Place
from reconciler.api.pods.requests import is_accelerator
from reconciler.api.pods.scheduling_rules import NodeTerm
from reconciler.placement.cluster.allocations import RESERVED, Allocation, AssumedPod
from reconciler.placement.cycle.assign import schedule
from reconciler.placement.cycle.decision import build_decision
from reconciler.placement.cycle.withdrawal import devices_of
from reconciler.placement.groups.group import Group, Key
from reconciler.placement.groups.quota import update_claim
from reconciler.placement.groups.service import SuccessorCapacity
from reconciler.placement.groups.shortage import Nomination
from reconciler.placement.groups.simulation import as_if_nominated, simulate, simulated_name, successor_of
from reconciler.placement.groups.state import State
from reconciler.placement.solver.exclusions import nodes_named

# By group, the role and allocation of each pod of its successor.
Landings = dict[Key, list[tuple[str, Allocation]]]


def land_successors(
    state: State, groups: Sequence[Group], now: float, avoids: NodeTerm | None = None, explain: bool = False
) -> Landings | str:
    """Where successors of all the groups would go beside them. Otherwise why not, in words if `explain`."""
    landings: Landings = {}
    own = [state.successors.get(_service(each), {}).get(each.request.name) for each in groups]
    with simulate(state, [each for one in own if one for each in one.allocations]) as simulation:
        for group in sorted(groups, key=lambda each: (-devices_of(state, each), each.key)):
            request = replace(successor_of(group.request), avoids=avoids)
            successor = simulation.add(request, schedule, now)
            if successor.blocked:
                return build_decision(state, successor, now).decision.text if explain else ""
            if group.decision and group.decision.reason != "Split" and _is_split(state, successor, now):
                return "would be split over more domains than it is"
            update_claim(state, successor)
            landings[group.key] = list(successor.allocations())
    return landings


def keep_landings(state: State, landings: Landings, now: float) -> None:
    """Takes each landing out of the free capacity, in place of any that was kept for the same group."""
    for key, pods in landings.items():
        group = state.groups[key]
        service, nodes = _service(group), [allocation.node for _, allocation in pods]
        known = state.successors.get(service, {}).get(key[1])
        if known is None or [each.node for each in known.allocations] != nodes:
            state.free_successor_capacity(service, key[1])
            known = SuccessorCapacity(False, state.priority(group), now)
            state.successors.setdefault(service, {})[key[1]] = known
            for role, allocation in pods:
                known.keep(state.cache, role, allocation)
        known.expires = now + state.timing.spare


def without_landings(state: State, but: Iterable[str], now: float) -> AbstractContextManager[None]:
    """Closes the nodes on which the moves that make room will land. To nominate one would call a move off."""
    vacating = (state.groups.get(key) for each in state.nominations.values() for key in each.vacating)
    kept = (state.successors.get(_service(each), {}).get(each.request.name) for each in vacating if each)
    nodes = frozenset(one.node for each in kept if each and not each.rollout for one in each.allocations)
    closed = Nomination(Nominated(Place("", ""), "Moving", ""), nodes.difference(but), math.inf, now)
    return as_if_nominated(state, ("", simulated_name("", "landings")), closed) if nodes else nullcontext()


def keep_what_was_freed(state: State, request: ServiceRequest, now: float) -> None:
    """Keeps accelerators in place of those that a rollout's pods freed before this engine started.

    Their nodes are not known. Those that share the most labels with the node of a remaining pod stand in.
    """
    service, table = (request.namespace, request.name), state.cache.table
    for name in request.outgoing:
        members = state.members.get((request.namespace, name), {}).values()
        left = [each for each in members if each.allocation and each.pod.node in table.row]
        if not (left and all(each.pod.terminating for each in members)):
            continue
        kept = SuccessorCapacity(
            True, max(each.pod.extras.priority for each in left), now + state.timing.spare
        )
        near = table.at(table.row[left[0].pod.node]).labels.items()
        for resource, amount in (each for each in request.demand if is_accelerator(each[0])):
            missing = amount - sum(dict(each.pod.requests).get(resource, 0) for each in left)
            free = table.free(resource) * (state.topology.present & ~nodes_named(state, state.cache.draining))
            rows = np.flatnonzero(free > 0).tolist() if missing > 0 else []
            for row in sorted(rows, key=lambda row: (-len(near & table.at(row).labels.items()), -free[row])):
                if share := min(int(free[row]), missing):
                    pod = AssumedPod(request.namespace, {}, ((resource, share),), Extras(), None)
                    kept.keep(state.cache, left[0].role, Allocation(pod, table.at(row).name, RESERVED))
                    missing -= share
        if kept.allocations:
            state.free_successor_capacity(service, name)
            state.successors.setdefault(service, {})[name] = kept


def _is_split(state: State, successor: Group, now: float) -> bool:
    policy = successor.request.colocation
    may_split = (policy and not policy.required) or successor.request.spread
    nested = any(role.nesting for role in successor.request.roles.values())
    return bool(may_split or nested) and build_decision(state, successor, now).decision.reason == "Split"


def _service(group: Group) -> Key:
    return group.request.namespace, group.request.service
