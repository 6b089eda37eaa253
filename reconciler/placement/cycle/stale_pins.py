"""Checks pins that were given earlier. A pin reserves nothing in Kubernetes, so any can go bad."""

from collections import Counter

from reconciler.api.pods.scheduling_rules import NodeSelector, Toleration, untolerated
from reconciler.api.text import noun
from reconciler.placement.cluster.allocations import Allocation, AllocationStatus
from reconciler.placement.cluster.cache import ClusterCache, clash
from reconciler.placement.cycle.requests import expire
from reconciler.placement.groups.colocation import colocation_domains, colocation_set, required_value
from reconciler.placement.groups.group import PINNED, Group, Reservation, TrackedPod
from reconciler.placement.groups.state import State
from reconciler.placement.solver.filters import repelled_from

_LASTING = (AllocationStatus.BOUND,)
_PRESENT = (AllocationStatus.BOUND, AllocationStatus.LEAVING)
_CLAIMED = (AllocationStatus.BOUND, AllocationStatus.LEAVING, AllocationStatus.PROMISED)


def validate_pins(state: State, group: Group, now: float) -> None:
    """Brings the group up to date, before it is served."""
    state.touched.pop(group, None)
    expire(state, group, now)
    if group.residents:
        _review_pods(state, group, now)
    if group.suspect and group.reservations:
        _review_reservations(state, group, now)
    group.suspect, group.waits_for, group.not_delegated = False, "", ""
    state.unsettle(group.request.namespace, group.request.service, group.request.name)


def _review_reservations(state: State, group: Group, now: float) -> None:
    """Cancels the reservations whose pods could no longer be bound as pinned."""
    for name, reservation in list(group.reservations.items()):
        if not _holds(state, group, reservation, now):
            group.cancel(state.ledger, [name])


def _review_pods(state: State, group: Group, now: float) -> None:
    """Marks as stale the pinned pods that will not be bound."""
    timing = state.timing
    if any(resident.stale and resident.tenant.ready for resident in group.residents.values()):
        # A move is off: the group has begun to serve where it is.
        for resident in group.residents.values():
            if resident.tenant.node:
                resident.stale = ""
    for resident in group.residents.values():
        tenant = resident.tenant
        if tenant.node or not tenant.pin or tenant.extras.gated or not resident.staying:
            continue
        overdue = now >= resident.since + timing.unbound
        if not (group.suspect or overdue or tenant.unschedulable or resident.misfit_since is not None):
            continue
        why = _hopeless(state, group, resident)
        if not why:
            resident.misfit_since = None
        elif resident.misfit_since is None:
            resident.misfit_since = now
        if resident.misfit_since is not None and now >= resident.misfit_since + timing.misfit:
            _condemn(state, group, resident, why, now)
        elif overdue and tenant.pin in PINNED and _passed_over(state, resident, now):
            _condemn(state, group, resident, f"it stayed unbound for {timing.unbound:g} s", now)


def _condemn(state: State, group: Group, resident: TrackedPod, why: str, now: float) -> None:
    resident.stale = why
    state.stale_pins += 1
    state.record_failure(group, resident, resident.occupant.node if resident.occupant else "", now)


def _holds(state: State, group: Group, reservation: Reservation, now: float) -> bool:
    request, occupant, pod = group.request, reservation.occupant, reservation.pod
    if occupant is None:
        domain = dict(reservation.pin.labels).get(request.colocation.key) if request.colocation else None
        return domain is None or not _astray(state, group, pod.role, domain)
    shape = state.catalog.need(request.namespace, pod.shape).shape
    policy = request.colocation
    return not (
        shape.requests != occupant.requests
        or (shape.unmodelled and reservation.pin.kind == "Node")
        or now < group.failures.avoid.get(occupant.node, now)
        or _shut_out(state.ledger, occupant.node, shape.required_nodes, shape.tolerations)
        or _crowded_out(state.ledger, occupant, _CLAIMED)
        or (policy and _astray(state, group, pod.role, state.ledger.table.label(occupant.node, policy.key)))
    )


def _hopeless(state: State, group: Group, resident: TrackedPod) -> str:
    """Why waiting will not help the pod. Room that a terminating pod holds is no such reason."""
    tenant, occupant, ledger = resident.tenant, resident.occupant, state.ledger
    policy = group.request.colocation
    domain = required_value(tenant, policy.key) if policy else None
    if tenant.pin == "Node" and occupant:
        if why := _shut_out(ledger, occupant.node, tenant.required_nodes, tenant.extras.tolerations):
            return why
        if not tenant.nominated_node and (why := _crowded_out(ledger, occupant, _LASTING)):
            return why
        domain = ledger.table.label(occupant.node, policy.key) if policy else None
    if policy and domain is not None and _astray(state, group, resident.role, domain):
        return f"its group is not in {noun(policy.key)} {domain}"
    return ""


def _passed_over(state: State, resident: TrackedPod, now: float) -> bool:
    """Whether the scheduler has refused the pod or bound a later one, with no room about to be freed."""
    occupant, tenant = resident.occupant, resident.tenant
    patient = now < resident.since + state.timing.terminating
    if patient and (tenant.nominated_node or (occupant and _awaits_leaver(state.ledger, occupant))):
        return False
    return tenant.unschedulable or state.overtaking.has_passed(resident.arrival, now)


def _awaits_leaver(ledger: ClusterCache, occupant: Allocation) -> bool:
    return (
        occupant.node in ledger.table.row
        and bool(_crowded_out(ledger, occupant, _PRESENT))
        and not _crowded_out(ledger, occupant, _LASTING)
    )


def _astray(state: State, group: Group, role: str, domain: str | None) -> bool:
    request = group.request
    if not (request.colocation and request.colocation.required and (cohort := colocation_set(request, role))):
        return False
    homes = colocation_domains(state.ledger.census, request, cohort).homes
    return domain is None or (bool(homes) and domain not in homes)


def _shut_out(
    ledger: ClusterCache, name: str, selectors: tuple[NodeSelector, ...], tolerations: tuple[Toleration, ...]
) -> str:
    if (node := ledger.table.get(name)) is None:
        return f"node {name} is gone"
    for taint in untolerated(node.taints, tolerations):
        if taint.effect != "PreferNoSchedule":
            return f"node {name} has the taint {taint.key}"
    if not all(any(term.selects(name, node.labels) for term in selector) for selector in selectors):
        return f"node {name} no longer has the labels that the pod requires"
    return ""


def _crowded_out(ledger: ClusterCache, occupant: Allocation, by: tuple[AllocationStatus, ...]) -> str:
    """How the other occupants of these standings keep this one off its node."""
    row = ledger.table.row[occupant.node]
    node = ledger.table.at(row)
    # Where all fit together, no part of them can crowd it out.
    if occupant.host_ports or not ledger.table.has_room(
        row, tuple([(name, 0) for name, _ in occupant.requests])
    ):
        free = Counter(dict(node.allocatable))
        for other in ledger.occupants(node.name):
            if other is not occupant and other.standing in by:
                free.subtract(dict(other.requests))
                if any(clash(mine, theirs) for mine in occupant.host_ports for theirs in other.host_ports):
                    return f"a host port is taken on node {node.name}"
        for name, amount in occupant.requests:
            if free[name] < amount:
                return f"node {node.name} no longer has enough {name}"
    if occupant.anti_affinity or ledger.census.repellers.by_term:
        with ledger.without([occupant]):
            for key, tally in repelled_from(
                ledger, occupant.namespace, occupant.labels, occupant.anti_affinity
            ):
                counts = tally.get(node.labels[key]) if key in node.labels else None
                if counts and any(counts[standing] for standing in by):
                    return f"anti-affinity now rules out node {node.name}"
    return ""
