"""Checks the pins that were given earlier. A pin reserves nothing in Kubernetes, so any can go stale."""

from reconciler.api.pods.requests import Amounts
from reconciler.api.text import noun
from reconciler.placement.cluster.allocations import ASSUMED, BOUND, TERMINATING, Allocation
from reconciler.placement.cluster.cache import Transaction
from reconciler.placement.cluster.capacity import ANY_NODE
from reconciler.placement.cycle.expiry import expire
from reconciler.placement.cycle.kept_capacity import foreign_victims
from reconciler.placement.groups.colocation import colocation_domains, colocation_set, required_value
from reconciler.placement.groups.group import PINNED, Group, TrackedPod
from reconciler.placement.groups.reservations import Reservation
from reconciler.placement.groups.state import State
from reconciler.placement.solver.filters import PinnedPod, check_pin

_LASTING = (BOUND,)
_PRESENT = (BOUND, TERMINATING)
_CLAIMED = (BOUND, TERMINATING, ASSUMED)


def validate_pins(state: State, group: Group, now: float) -> None:
    """Marks the pinned pods that will not be bound, and cancels the reservations whose pods would not be."""
    state.dirty.pop(group, None)
    expire(state, group, now)
    if group.request.standalone and group.key in state.preempted:
        # Deleting its pods does not free what it holds for those that have yet to be created.
        group.cancel(state.cache, group.reservations)
        group.reserved.trim(state.cache, {})
    if state.nominations and (victims := foreign_victims(state, group)):
        # It is pinned to their nodes so that kube-scheduler preempts them.
        with Transaction(state.cache, without=victims):
            _validate(state, group, now)
    else:
        _validate(state, group, now)


def _validate(state: State, group: Group, now: float) -> None:
    if group.pods:
        _validate_pods(state, group, now)
    for name, reservation in list(group.reservations.items()) if group.needs_validation else ():
        if not _holds(state, group, reservation, now):
            group.cancel(state.cache, [name])
    group.needs_validation, group.waits_for, group.not_delegated = False, "", ""


def _validate_pods(state: State, group: Group, now: float) -> None:
    withdrawn = [
        each for each in group.pods.values() if each.stale and each.pod.node and not each.pod.terminating
    ]
    if withdrawn and (group.request.keeps_pods or group.may_serve()):
        # A move is off: the group has begun to serve where it is, or has been frozen.
        for tracked in withdrawn:
            tracked.stale = ""
    for tracked in group.pods.values():
        pod = tracked.pod
        if pod.node or not pod.pin or pod.extras.gated or not tracked.active:
            continue
        if group.needs_validation or pod.unschedulable or tracked.misfit_since is not None:
            _validate_pod(state, group, tracked, now)


def _validate_pod(state: State, group: Group, tracked: TrackedPod, now: float) -> None:
    """Only evidence about this pod counts. A slow or stopped scheduler is none, whatever else it binds."""
    why, at_fault = _objection(state, group, tracked), ""
    if not why:
        tracked.misfit_since = None
    elif tracked.misfit_since is None:
        tracked.misfit_since = now
    if tracked.misfit_since is not None and now >= tracked.misfit_since + state.timing.misfit:
        tracked.stale = why
    elif tracked.pod.pin in PINNED and _is_refused(state, tracked, now):
        tracked.stale = f"kube-scheduler has refused it for {state.timing.unbound:g} s"
        at_fault = tracked.allocation.node if tracked.allocation else ""
    if tracked.stale:
        state.stale_pins += 1
        state.record_failure(group, tracked, at_fault, now)


def _holds(state: State, group: Group, reservation: Reservation, now: float) -> bool:
    """Whether the reservation's pod could still be bound as it is pinned."""
    key, allocation, pod = group.request.required_key, reservation.allocation, reservation.pod
    if allocation is None:
        domain = dict(reservation.pin.labels).get(key)
        return domain is None or not _outside_domain(state, group, pod.role, domain)
    info = state.pod_info(group.request, pod.shape)
    avoided = now < group.failures.avoid.get(allocation.node, now)
    return not (
        info.shape.requests != allocation.requests
        or (info.shape.unmodelled and reservation.pin.kind == "Node")
        or check_pin(state.cache, PinnedPod(allocation, info.devices.access, _CLAIMED, avoided))
        or _outside_domain(state, group, pod.role, state.cache.table.label(allocation.node, key))
    )


def _objection(state: State, group: Group, tracked: TrackedPod) -> str:
    """Why waiting will not help the pod. Capacity that a terminating pod holds is no such reason."""
    pod, allocation, key = tracked.pod, tracked.allocation, group.request.required_key
    domain = required_value(pod, key)
    if pod.extras.compute_domain and (role := group.request.roles.get(tracked.role)):
        missing = state.pod_info(group.request, role.shape).missing
        if missing and state.cache.resolver.devices.awaits((pod.namespace, role.shape.channel)):
            return f"its role {missing}"
    if pod.pin == "Node" and allocation:
        # Where kube-scheduler is preempting for it, the other pods are about to go.
        rivals = () if pod.nominated_node else _LASTING
        if why := check_pin(
            state.cache,
            PinnedPod(
                allocation,
                (pod.required_nodes, pod.extras.tolerations, _offered(state, group, tracked)),
                rivals,
            ),
        ):
            return why
        domain = state.cache.table.label(allocation.node, key)
    if domain is not None and _outside_domain(state, group, tracked.role, domain):
        return f"its group is not in {noun(key)} {domain}"
    return ""


def _offered(state: State, group: Group, tracked: TrackedPod) -> Amounts:
    """The devices that the pod's node must have, if it claims what its role does."""
    role, templates = group.request.roles.get(tracked.role), tracked.pod.extras.resource_claims
    if not (templates and role and role.shape.templates == templates):
        return ()
    info = state.pod_info(group.request, role.shape)
    # Its claims outlive the template that they were made from.
    return () if info.missing else info.shape.offered


def _is_refused(state: State, tracked: TrackedPod, now: float) -> bool:
    """Whether kube-scheduler has tried the pod and keeps refusing it, with no capacity about to be freed."""
    pod = tracked.pod
    if not pod.unschedulable:
        return False
    if tracked.allocation and _awaits_terminating(state, tracked.allocation, now):
        # The refusal stays on the pod until the scheduler's next try, so the wait begins when they have gone.
        tracked.since = now
    patience = state.timing.terminating if pod.nominated_node else state.timing.unbound
    return now >= tracked.since + patience


def _awaits_terminating(state: State, allocation: Allocation, now: float) -> bool:
    """Whether the only pods in its way are terminating, and can still be expected to go."""
    cache = state.cache
    before, after = (check_pin(cache, PinnedPod(allocation, ANY_NODE, each)) for each in (_PRESENT, _LASTING))
    there = (state.pod(each.namespace, each.name) for each in cache.allocations(allocation.node))
    overdue = any(each and each.pod.terminating and now >= each.overdue_at(state.timing) for each in there)
    return bool(before) and not (after or overdue)


def _outside_domain(state: State, group: Group, role: str, domain: str | None) -> bool:
    """Whether a required topology policy keeps the role's pods out of this domain."""
    request = group.request
    if not (request.required_key and (term := colocation_set(request, role))):
        return False
    occupied = colocation_domains(state.cache.pod_index, request, term).occupied
    return domain is None or (bool(occupied) and domain not in occupied)
