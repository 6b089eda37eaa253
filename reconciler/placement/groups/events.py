"""Follows pods: the room that each takes, and what its coming and going means for its group."""

from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.cluster_views import ClusterPod, share_between
from reconciler.placement.cluster.allocations import BOUND, LEAVING, PROMISED, SPARE, Allocation, AssumedPod
from reconciler.placement.groups.colocation import is_service_wide, required_value
from reconciler.placement.groups.group import LARGE, PINNED, Group, Key, TrackedPod
from reconciler.placement.groups.state import State


def observe_pod(state: State, old: ClusterPod | None, new: ClusterPod | None, now: float) -> None:
    if (named := new or old) is None:
        return
    resident = state.resident(named.namespace, named.name)
    if new is None:
        if resident and resident.tenant.uid == named.uid:
            _depart(state, resident, now)
        return
    if resident and resident.tenant.uid != new.uid:
        _depart(state, resident, now)
        resident = None
    if resident is None:
        _arrive(state, new, now)
        return
    share_between(resident.tenant, new)
    if replace(new, version=resident.tenant.version) == resident.tenant:
        resident.tenant = new
        if resident.occupant:
            resident.occupant.pod = new
    else:
        _change(state, resident, new, now)


def _arrive(state: State, tenant: ClusterPod, now: float) -> None:
    state.arrivals += 1
    resident = TrackedPod(
        tenant, state.arrivals, now if tenant.extras.terminating or not tenant.node else 0.0
    )
    state.residents.setdefault(tenant.namespace, {})[tenant.name] = resident
    foreseen = False
    if group := _join(state, resident):
        group.pending.pop(tenant.name, None)
        if reservation := group.take(tenant.name):
            # The pod takes over its reservation's room, even if it carries no pin to say where that is.
            resident.occupant = reservation.occupant
            # The reservation's alarm will set that of the pod, in case it is never bound.
            watched = group.alarm is not None and group.alarm <= now + state.timing.unbound
            foreseen = watched and tenant.pin in PINNED and resident.role == reservation.pod.role
        if tenant.extras.failed:
            state.record_failure(group, resident, tenant.node, now)
    if not (_settle(state, resident, group, now) and foreseen and _is_routine(resident, group)):
        _touch(state, resident)


def _change(state: State, resident: TrackedPod, tenant: ClusterPod, now: float) -> None:
    before, was_staying = resident.tenant, resident.staying
    if before.labels is not tenant.labels and _group_key(before) != _group_key(tenant):
        _leave(state, resident)
    resident.tenant = tenant
    group = _join(state, resident)
    if tenant.node and not before.node:
        state.overtaking.bound(resident.arrival, now)
        # The binding overtook our verdict, so the pin was good after all.
        resident.stale = ""
        if not before.extras.terminating:
            resident.since = 0.0
    if tenant.extras.terminating and not before.extras.terminating:
        resident.since = now
        state.victims.forget("Pod", tenant.namespace, tenant.name)
    # Containers that are killed on deletion leave their pod Failed, through no fault of the node.
    if group and tenant.extras.failed and not before.extras.failed and not tenant.extras.terminating:
        state.record_failure(group, resident, tenant.node, now)
    foreseen = was_staying and tenant.node and before.labels is tenant.labels and before.pin == tenant.pin
    if not (_settle(state, resident, group, now) and foreseen and _is_routine(resident, group)):
        _touch(state, resident)


def _is_routine(resident: TrackedPod, group: Group | None) -> bool:
    """Whether a pod that is where it was expected leaves its group's decision as it is."""
    return (
        group is not None
        and group.calm
        and resident.staying
        and not (resident.tenant.unschedulable or is_service_wide(group.request))
    )


def _depart(state: State, resident: TrackedPod, now: float) -> None:
    namespace, name = resident.tenant.namespace, resident.tenant.name
    del state.residents[namespace][name]
    if not state.residents[namespace]:
        del state.residents[namespace]
    state.victims.forget("Pod", namespace, name)
    group = _leave(state, resident)
    if group and not group.outdated and name not in group.pending:
        # The shard may have asked for a successor of this name before we saw the pod go.
        wanted = group.request.wanted
        group.outdated = len(wanted) > LARGE or any(pod.name == name for pod in wanted)
    _vacate(state, resident, group, now)


def _settle(state: State, resident: TrackedPod, group: Group | None, now: float) -> bool:
    """Moves the pod's entry in the ledger to where the pod now is. True if it has the same room."""
    tenant, before = resident.tenant, resident.occupant
    node = _node_of(tenant, before)
    if not node:
        _vacate(state, resident, group, now)
        return False
    standing = PROMISED
    if tenant.node:
        standing = LEAVING if tenant.extras.terminating else BOUND
    expected = before is not None and before.node == node and before.pod.requests == tenant.requests
    if before and expected and before.standing is standing and _counts_alike(before.pod, tenant):
        before.pod = tenant
        return True
    resident.occupant = after = Allocation(tenant, node, standing)
    state.counts_changed = True
    if before:
        state.ledger.swap(before, after)
        if not expected or (before.standing is not PROMISED and before.labels != after.labels):
            state.ledger.room_appeared = True
    else:
        state.ledger.add(after)
    if tenant.node and not (group and group.failures.count):
        # From here on its order is compared only with a failure's, and any of those comes later.
        resident.arrival = 0
    if not expected:
        if state.ledger.promised:
            state.suspect_groups_on(node, only=PROMISED)
        if group:
            group.suspect = True
    return expected


def _counts_alike(before: ClusterPod | AssumedPod, after: ClusterPod) -> bool:
    old, new = before.extras, after.extras
    return (
        # A pod that takes over a reservation may be a victim already.
        isinstance(before, ClusterPod)
        and before.labels is after.labels
        and (
            old is new
            or (old.host_ports, old.anti_affinity, old.adopted_hash)
            == (new.host_ports, new.anti_affinity, new.adopted_hash)
        )
    )


def _node_of(tenant: ClusterPod, before: Allocation | None) -> str:
    if tenant.extras.finished or (tenant.extras.terminating and not tenant.node):
        return ""
    return (
        tenant.node
        or tenant.nominated_node
        or tenant.planned_node
        or required_value(tenant, "metadata.name", field=True)
        or (before.node if before and not tenant.unschedulable else "")
    )


def _vacate(state: State, resident: TrackedPod, group: Group | None, now: float) -> None:
    """Frees the pod's room, or keeps it for its replacement."""
    if (occupant := resident.occupant) is None:
        return
    resident.occupant = None
    state.ledger.give_back(occupant)
    if group is None or group.unmanaged or resident.stale or occupant.node in group.failures.avoid:
        return
    if _lacks_room(group, resident.role):
        spare = Allocation(occupant.pod, occupant.node, SPARE)
        state.ledger.add(spare)
        group.spares.keep(resident.role, spare)
        group.spares.expires = now + state.timing.spare


def _lacks_room(group: Group, role: str) -> bool:
    """A large group is given the benefit of the doubt. Its next review gives back what it does not need."""
    kept, roles = len(group.spares.places.get(role, ())), group.request.roles
    if len(group.residents) > LARGE:
        return role in roles and roles[role].pods > kept
    return group.unseated().get(role, 0) > kept


def _group_key(tenant: ClusterPod) -> Key | None:
    name = tenant.labels.get(keys.ROLESET_NAME)
    return (tenant.namespace, name) if name else None


def _join(state: State, resident: TrackedPod) -> Group | None:
    if (key := _group_key(resident.tenant)) is None:
        return None
    state.members.setdefault(key, {})[resident.tenant.name] = resident
    return state.groups.get(key)


def _leave(state: State, resident: TrackedPod) -> Group | None:
    if (key := _group_key(resident.tenant)) is None:
        return None
    del state.members[key][resident.tenant.name]
    if not state.members[key] and key not in state.groups:
        del state.members[key]
    _touch(state, resident)
    return state.groups.get(key)


def _touch(state: State, resident: TrackedPod) -> None:
    if key := _group_key(resident.tenant):
        state.unsettle(key[0], resident.tenant.labels.get(keys.SERVICE_NAME, ""), key[1])
        if group := state.groups.get(key):
            state.touched[group] = None
