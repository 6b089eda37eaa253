"""Which domain a whole group is in, and how many of a service's groups each domain has."""

from collections import Counter
from collections.abc import Iterable

from reconciler.api import keys
from reconciler.api.cluster_views import Node
from reconciler.api.pods.scheduling_rules import PodTerm, equalities
from reconciler.placement.groups.colocation import required_value
from reconciler.placement.groups.group import Group, TrackedPod
from reconciler.placement.groups.state import GroupCounts, State


def current_domains(state: State, group: Group, key: str) -> list[str]:
    """Where its pods are, are promised or are required to go, the most populous domain first."""
    if not (group.residents or group.reservations or group.unseen):
        return []
    label = state.ledger.table.label
    found = _of_pods(state, group.residents.values(), key) if group.residents else []
    for each in group.promises():
        found.append(label(each.occupant.node, key) if each.occupant else dict(each.pin.labels).get(key))
    return _by_size(found)


def former_domain(state: State, group: Group, key: str) -> str | None:
    """For a group between pods: where room is kept for it, or else where its last ones are leaving."""
    if not any(role.pods for role in group.request.roles.values()):
        return None
    kept = [occupant for places in group.spares.places.values() for occupant in places]
    places = kept or [each.occupant for each in group.residents.values() if each.occupant]
    return next(iter(_by_size([state.ledger.table.label(each.node, key) for each in places])), None)


def group_counts(state: State, namespace: str, service: str, key: str) -> GroupCounts:
    """The service's groups by domain, brought up to date. One of them must have asked."""
    family, layout = state.services[namespace, service], state.ledger.table.layout
    if (roll := family.rolls.get(key)) is None:
        roll = GroupCounts(layout, unsettled=set(family.names))
        family.rolls = family.rolls | {key: roll}
        everyone = PodTerm("", equalities({keys.SERVICE_NAME: service}), (namespace,))
        roll.unsettled.update(
            each.labels.get(keys.ROLESET_NAME, "") for each in state.ledger.census.search(everyone)
        )
    if roll.layout is not layout:
        roll.layout = layout
        roll.unsettled.update(roll.entries, family.names)
    while roll.unsettled:
        name = roll.unsettled.pop()
        group = state.groups.get((namespace, name))
        roll.put(name, group.request.cohort if group else None, _domain(state, namespace, name, key))
    return roll


def _domain(state: State, namespace: str, name: str, key: str) -> str | None:
    if state.victims.includes("RoleSet", namespace, name):
        return None
    if group := state.groups.get((namespace, name)):
        if not (group.residents or group.reservations or group.unseen or group.spares.places):
            return None
        homes = current_domains(state, group, key)
        return homes[0] if homes else former_domain(state, group, key)
    pods = state.members.get((namespace, name), {})
    return next(iter(_by_size(_of_pods(state, pods.values(), key))), None)


def _of_pods(state: State, residents: Iterable[TrackedPod], key: str) -> list[str | None]:
    label = state.ledger.table.label
    return [
        label(each.occupant.node, key) if each.occupant else required_value(each.tenant, key)
        for each in residents
        if each.staying
    ]


def _by_size(found: list[str | None]) -> list[str]:
    values = [value for value in set(found) if value is not None]
    if len(values) > 1:
        counts = Counter(found)
        values.sort(key=lambda value: (-counts[value], value))
    return values


# Those of a cordon, of the Cluster Autoscaler and of Karpenter.
_TAINTS = ("node.kubernetes.io/unschedulable", "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")


def note_node(state: State, name: str, node: Node | None) -> None:
    if node and any(taint.key in _TAINTS for taint in node.taints):
        state.drained.add(name)
    else:
        state.drained.discard(name)


def drained_around(state: State, group: Group) -> tuple[str, ...]:
    """Those inside every domain that the group is required to stay in."""
    request, label = group.request, state.ledger.table.label
    keys = [each.key for each in (request.colocation, *request.spread) if each and each.required]
    homes = {key: homes[0] for key in keys if (homes := current_domains(state, group, key))}
    inside = (name for name in state.drained if all(label(name, key) == home for key, home in homes.items()))
    return tuple(sorted(inside)) if homes else ()
