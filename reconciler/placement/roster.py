"""Follows pods: the room that each takes, and what its coming and going means for its group."""

from dataclasses import replace as changed

from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.cluster_views import Tenant
from reconciler.placement.census import Occupant, Standing
from reconciler.placement.cohorts import required_value
from reconciler.placement.groups import Group, Key, Resident
from reconciler.placement.state import State


def observe_tenant(state: State, old: Tenant | None, new: Tenant | None, now: float) -> None:
    if (named := new or old) is None:
        return
    resident = state.residents.get((named.namespace, named.name))
    if new is None:
        if resident and resident.tenant.uid == named.uid:
            _depart(state, resident, now)
        return
    if resident and resident.tenant.uid != new.uid:
        _depart(state, resident, now)
        resident = None
    if resident is None:
        _arrive(state, new, now)
    elif replace(new, version=resident.tenant.version) == resident.tenant:
        resident.tenant = new
    else:
        _change(state, resident, new, now)


def _arrive(state: State, tenant: Tenant, now: float) -> None:
    state.arrivals += 1
    resident = Resident(tenant, state.arrivals, now, leaving_since=now)
    state.residents[tenant.namespace, tenant.name] = resident
    if group := _join(state, resident):
        group.pending.pop(tenant.name, None)
        reservation = group.take(tenant.name)
        # The pod takes over its reservation's room, even if it carries no pin to say where that is.
        resident.occupant = reservation.occupant if reservation else None
        if tenant.failed:
            state.record_failure(group, resident, tenant.node, now)
    _settle(state, resident, group, now)


def _change(state: State, resident: Resident, tenant: Tenant, now: float) -> None:
    before = resident.tenant
    if _group_key(before) != _group_key(tenant):
        _leave(state, resident)
    resident.tenant = tenant
    group = _join(state, resident)
    if tenant.node and not before.node:
        state.newest_bound = max(state.newest_bound, resident.arrival)
        # The binding overtook our verdict, so the pin was good after all.
        resident.stale = ""
    if tenant.terminating and not before.terminating:
        resident.leaving_since = now
        state.victims.forget("Pod", tenant.namespace, tenant.name)
    # Containers that are killed on deletion leave their pod Failed, through no fault of the node.
    if group and tenant.failed and not before.failed and not tenant.terminating:
        state.record_failure(group, resident, tenant.node, now)
    _settle(state, resident, group, now)


def _depart(state: State, resident: Resident, now: float) -> None:
    del state.residents[resident.tenant.namespace, resident.tenant.name]
    state.victims.forget("Pod", resident.tenant.namespace, resident.tenant.name)
    group = _leave(state, resident)
    if group and resident.tenant.name not in group.pending:
        # The shard may have asked for a successor of this name before we saw the pod go.
        group.outdated |= any(pod.name == resident.tenant.name for pod in group.request.wanted)
    _vacate(state, resident, group, now)


def _settle(state: State, resident: Resident, group: Group | None, now: float) -> None:
    """Moves the pod's entry in the ledger to where the pod now is."""
    tenant, before = resident.tenant, resident.occupant
    node = _node_of(tenant, before)
    if not node:
        _vacate(state, resident, group, now)
        return
    standing = Standing.PROMISED
    if tenant.node:
        standing = Standing.LEAVING if tenant.terminating else Standing.BOUND
    after = Occupant(
        tenant.namespace,
        tenant.labels,
        tenant.requests,
        tenant.host_ports,
        tenant.anti_affinity,
        node,
        standing,
        tenant.adopted_hash,
    )
    expected = before is not None and (before.node, before.requests) == (node, after.requests)
    if before:
        alike = before.labels == after.labels and before.adopted_hash == after.adopted_hash
        if expected and before.standing is standing and alike:
            return
        state.ledger.remove(before)
        if not expected or (before.standing is not Standing.PROMISED and before.labels != after.labels):
            state.ledger.room_appeared = True
    state.counts_changed = True
    state.ledger.add(after)
    resident.occupant = after
    if not expected:
        state.suspect_groups_on(node, only=Standing.PROMISED)
        if group:
            group.suspect = True


def _node_of(tenant: Tenant, before: Occupant | None) -> str:
    if tenant.finished or (tenant.terminating and not tenant.node):
        return ""
    return (
        tenant.node
        or tenant.nominated_node
        or tenant.planned_node
        or required_value(tenant, "metadata.name", field=True)
        or (before.node if before and not tenant.unschedulable else "")
    )


def _vacate(state: State, resident: Resident, group: Group | None, now: float) -> None:
    """Frees the pod's room, or keeps it for its replacement."""
    if (occupant := resident.occupant) is None:
        return
    resident.occupant = None
    state.ledger.give_back(occupant)
    if group is None or group.unmanaged or resident.stale or occupant.node in group.failures.avoid:
        return
    if group.unseated().get(resident.role, 0) > len(group.spares.places.get(resident.role, ())):
        spare = changed(occupant, standing=Standing.SPARE)
        state.ledger.add(spare)
        group.spares.keep(resident.role, spare)
        group.spares.expires = now + state.timing.spare


def _group_key(tenant: Tenant) -> Key | None:
    name = tenant.labels.get(keys.ROLESET_NAME)
    return (tenant.namespace, name) if name else None


def _join(state: State, resident: Resident) -> Group | None:
    if (key := _group_key(resident.tenant)) is None:
        return None
    state.members.setdefault(key, {})[resident.tenant.name] = resident
    return _touch(state, key, resident)


def _leave(state: State, resident: Resident) -> Group | None:
    if (key := _group_key(resident.tenant)) is None:
        return None
    del state.members[key][resident.tenant.name]
    if not state.members[key] and key not in state.groups:
        del state.members[key]
    return _touch(state, key, resident)


def _touch(state: State, key: Key, resident: Resident) -> Group | None:
    state.unsettle(key[0], resident.tenant.labels.get(keys.SERVICE_NAME, ""), key[1])
    if group := state.groups.get(key):
        state.touched[group] = None
    return group
