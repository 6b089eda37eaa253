"""Where the successors of healthy groups would go, and keeping that capacity until they ask for it."""

from collections.abc import Sequence

from msgspec.structs import replace

from reconciler.api.pods.scheduling_rules import NodeTerm
from reconciler.placement.cluster.allocations import Allocation
from reconciler.placement.cycle.assign import schedule
from reconciler.placement.cycle.decision import build_decision
from reconciler.placement.cycle.withdrawal import devices_of
from reconciler.placement.groups.group import Group, Key
from reconciler.placement.groups.quota import update_claim
from reconciler.placement.groups.service import SuccessorCapacity
from reconciler.placement.groups.simulation import simulate, successor_of
from reconciler.placement.groups.state import State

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


def _is_split(state: State, successor: Group, now: float) -> bool:
    policy = successor.request.colocation
    may_split = (policy and not policy.required) or successor.request.spread
    nested = any(role.nesting for role in successor.request.roles.values())
    return bool(may_split or nested) and build_decision(state, successor, now).decision.reason == "Split"


def _service(group: Group) -> Key:
    return group.request.namespace, group.request.service
