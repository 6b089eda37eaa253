"""Deleting the pods of groups that serve nobody, so that one group can be placed whole.

Nothing is given up until a simulation has shown that the whole group then fits.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from reconciler.api.placement import PendingPod
from reconciler.placement.cluster.allocations import Allocation
from reconciler.placement.cluster.cache import Transaction
from reconciler.placement.groups.group import Group, TrackedPod
from reconciler.placement.groups.location import current_domains
from reconciler.placement.groups.quota import (
    quota_shortfall,
    quota_shortfall_afresh,
    update_claim,
    yielded_to,
)
from reconciler.placement.groups.shortage import Clearing
from reconciler.placement.groups.simulation import simulate
from reconciler.placement.groups.state import State
from reconciler.placement.solver.attempt import Attempt
from reconciler.placement.solver.relaxations import Relaxation, loosest, relaxations

OWN_PODS_TO_GO = "waits for its own terminating pods to go"


def withdraw(state: State, group: Group, pods: Iterable[TrackedPod], why: str) -> None:
    """Has the group's shard delete the pods, and ask for them again."""
    for tracked in list(pods):
        tracked.stale = why
    state.dirty[group] = None
    state.invalidate(group.request.namespace, group.request.service, group.request.name)


def withdraw_all(state: State, group: Group, why: str, now: float) -> None:
    """Gives up the whole group. It counts as a failure, so a group to which it keeps happening backs off."""
    active = list(group.active())
    withdraw(state, group, active, why)
    group.cancel(state.cache, [*group.reservations, *group.unseen])
    update_claim(state, group)
    for tracked in active:
        state.record_failure(group, tracked, "", now)


def unplaced_pods(group: Group) -> list[PendingPod]:
    """The pods that it has asked for, surge aside, which are held or left to kube-scheduler."""
    pods = (*group.held(), *group.delegated())
    # One for which kube-scheduler is preempting has its node.
    nominated = {each.pod.name for each in group.unpinned_pending() if each.allocation}
    return [pod for pod in pods if not pod.surge and pod.name not in nominated]


def attempt_in_place(state: State, group: Group, now: float) -> Attempt:
    """The search for nodes for all that the group lacks, beside the pods that it has."""
    return Attempt(state, group, unplaced_pods(group), loosest(group.request, whole=True), now)


def nodes_in_place(
    state: State, group: Group, now: float, victims: Sequence[Group] = ()
) -> frozenset[str] | None:
    """The nodes that would complete the group where it is, without the victims' pods. None if none would."""
    if quota_shortfall(state, group, group.held(), whole=True, deleted=victims):
        return None
    with simulate(state, without=[*group.terminating(now, state.timing), *allocations_of(victims)]):
        return attempt_in_place(state, group, now).nodes()


def nodes_afresh(
    state: State, group: Group, now: float, victims: Sequence[Group] = ()
) -> tuple[frozenset[str], Relaxation] | None:
    """The nodes that the whole group would get if it and the victims had no pods, and on what terms."""
    if quota_shortfall_afresh(state, group, [group, *victims]):
        return None
    found = search_afresh(state, group, now, victims)
    return found and (frozenset(each.node for each in found[0]), found[1])


def search_afresh(
    state: State, group: Group, now: float, victims: Sequence[Group] = ()
) -> tuple[list[Allocation], Relaxation] | None:
    """What the pods of `nodes_afresh` would take, quotas aside."""
    with simulate(state, without=[*group.terminating(now, state.timing), *allocations_of([group, *victims])]):
        for each in (Relaxation(whole=True), *relaxations(group.request, whole=True)):
            relaxation = replace(each, afresh=True)
            if (taken := Attempt(state, group, [], relaxation, now).allocations()) is not None:
                return taken, relaxation
    return None


def start_over(state: State, group: Group, now: float, victims: Sequence[Group] = ()) -> bool:
    """Gives up the pods of the group and of the victims, and reserves capacity for all of it, if it fits."""
    if (found := nodes_afresh(state, group, now, victims)) is None:
        return False
    group.cancel(state.cache, [*group.reservations, *group.unseen])
    going = [*group.terminating(now, state.timing), *allocations_of([group, *victims])]
    with Transaction(state.cache, without=going):
        if not Attempt(state, group, [], found[1], now).commit():
            return False
    if (old := yielded_to(state, group)) and quota_shortfall_afresh(state, group, [group, *victims], False):
        withdraw(state, old.owner, old.pods, "it has no node, and its group's successor needs its quota")
        state.record_failure(old.owner, old.pods[0], "", now)
    withdraw_all(state, group, "the rest of its group does not fit beside it, so the group moves", now)
    if victims or any(each.node in found[0] for each in going):
        clear(state, group, found[0], victims, now)
    return True


def clear(state: State, group: Group, nodes: frozenset[str], victims: Sequence[Group], now: float) -> None:
    """Gives up the victims for the group's sake, and the delegated pods that would take their place."""
    why = "its group cannot run whole, and another can in its place"
    group.awaited = tuple(each for victim in victims for each in victim.active() if each.allocation)
    for tracked in group.awaited:
        tracked.since = now
    for victim in victims:
        withdraw_all(state, victim, why, now)
    clearing = state.clearings[group] = Clearing(nodes, state.priority(group), now + state.timing.settle)
    state.dirty[group] = None
    for other in state.short:
        if other is not group and other.may_start_over() and competes(state, other, clearing):
            withdraw(state, other, other.unpinned_pending(), "it could take nodes that are meant for another")
            unpinned = [name for name, each in other.reservations.items() if each.allocation is None]
            other.cancel(state.cache, unpinned)


def why_not_delegated(state: State, group: Group) -> str:
    """Why the group's pods must not be left to kube-scheduler for now. Empty if they may be."""
    if not (state.clearings or state.nominations) or group.unmanaged:
        return ""
    if (own := state.nominations.get(group.key)) and not own.starving:
        return "not delegated while room is made for it"
    others = (clearing for owner, clearing in state.clearings.items() if owner is not group)
    if any(group.may_start_over() and competes(state, group, each) for each in others):
        return "not delegated while nodes that it could take are cleared for another group"
    return ""


def devices_of(state: State, group: Group) -> int:
    """How many accelerators the whole group takes."""
    request = group.request
    return sum([state.pod_info(request, role.shape).size[0] * role.pods for role in request.roles.values()])


def competes(state: State, group: Group, clearing: Clearing) -> bool:
    """Whether kube-scheduler could bind a delegated pod of the group to accelerators of the clearing."""
    request, table = group.request, state.cache.table
    if state.priority(group) > clearing.priority:
        return False
    required = [each.key for each in (request.colocation, *request.spread) if each and each.required]
    own = {key: found[0] for key in required if (found := current_domains(state, group, key))}
    for name, role in request.roles.items():
        resource, amount, access = state.pod_info(request, role.shape).devices
        if not (role.pods and resource):
            continue
        usable = table.topology.usable(*access) & (table.topology.allocatable(resource) >= amount)
        for node in clearing.nodes & table.row.keys():
            inside = name in request.exempt or all(table.label(node, key) == own[key] for key in own)
            if inside and usable[table.row[node]]:
                return True
    return False


def allocations_of(groups: Iterable[Group]) -> list[Allocation]:
    return [allocation for group in groups for _, allocation in group.allocations()]
