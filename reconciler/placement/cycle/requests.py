"""What time and new requests do to a group: expiry, and when it next needs looking at."""

from collections.abc import Iterator

from msgspec.structs import replace

from reconciler.api.placement import GroupRequest
from reconciler.placement.groups.colocation import is_service_wide
from reconciler.placement.groups.group import NO_FAILURES, NOTHING, PINNED, Group
from reconciler.placement.groups.interning import interned
from reconciler.placement.groups.state import State
from reconciler.placement.solver.pod_classes import labelled


def accept(state: State, group: Group, request: GroupRequest, now: float) -> None:
    """Replaces the group's wish. Reservations that the new one still covers are renewed."""
    before, group.pending = group.request, {}
    group.request = request if request.wanted else interned(request, group)
    if group.reservations is NOTHING:
        group.reservations, group.unseen = {}, {}
    for pod in request.wanted:
        # A namesake that is not on its way out is this very pod, which the shard has yet to see.
        namesake = group.residents.get(pod.name)
        if namesake is None or not namesake.staying:
            labels = labelled(request, pod.role, pod.labels)
            group.pending[pod.name] = pod if labels == pod.labels else replace(pod, labels=labels)
    if request.unnamed:
        group.spares.expires = max(group.spares.expires, now + state.timing.spare)
    if before.cohort != request.cohort:
        state.counts_changed = True
        state.recount_group(request.namespace, request.name)
    if group.reservations or group.unseen:
        _renew(state, group, before, now)
    if not _wants_too_many(group):
        group.ahead_since = None
    elif group.ahead_since is None:
        group.ahead_since = now
    if request.service_replicas < before.service_replicas or before.colocation != request.colocation:
        others = request.service_replicas - 1 if is_service_wide(request) else 0
        limits = {name: role.pods * others for name, role in request.roles.items()}
        state.service_spares(group).trim(state.ledger, limits)
    group.suspect = group.suspect or bool(group.reservations)


def _renew(state: State, group: Group, before: GroupRequest, now: float) -> None:
    same_terms = _terms(before) == _terms(group.request)
    for name in [name for name in group.unseen if name in group.pending]:
        group.reservations[name] = group.unseen.pop(name)
    for name, reservation in list(group.reservations.items()):
        wanted, promised = group.pending.get(name), reservation.pod
        if wanted is None:
            reservation.expires = now + state.timing.lag
            group.unseen[name] = group.reservations.pop(name)
        elif same_terms and (wanted.shape, wanted.labels) == (promised.shape, promised.labels):
            reservation.pod, reservation.expires = wanted, now + state.timing.reservation
        else:
            group.cancel(state.ledger, [name])
    _drop_unwanted(state, group, before)


def _terms(request: GroupRequest) -> tuple[object, ...]:
    nestings = {name: role.nesting for name, role in request.roles.items() if role.nesting}
    return request.colocation, request.pin, request.hold, request.spread, nestings


def _drop_unwanted(state: State, group: Group, before: GroupRequest) -> None:
    """A pod also leaves `wanted` by being created, so its room is freed at once only if it is surplus."""
    if not group.unseen:
        return
    counts, roles = group.headcount(), group.request.roles
    renamed = {pod.role for name, pod in group.pending.items() if name not in group.reservations}
    for name, reservation in reversed(list(group.unseen.items())):
        pod = reservation.pod
        desired = roles[pod.role].pods if pod.role in roles else 0
        shrunk = pod.role in before.roles and desired < before.roles[pod.role].pods
        if shrunk if pod.surge else counts[pod.role] > desired and (shrunk or pod.role in renamed):
            group.cancel(state.ledger, [name])
            counts[pod.role] -= not pod.surge


def _wants_too_many(group: Group) -> bool:
    """Whether a role has more pods than it should: the shard has seen one go that we have not."""
    if not (group.residents and group.blocked):
        return False
    counts, roles = group.headcount(), group.request.roles
    return any(
        not pod.surge and pod.role in roles and counts[pod.role] > roles[pod.role].pods
        for pod in group.pending.values()
    )


def expire(state: State, group: Group, now: float) -> None:
    """Lets go of what has run out."""
    ledger, timing = state.ledger, state.timing
    if group.spares.places:
        if group.leaving(now, timing) or (group.request.unnamed and group.reservations):
            # Its pods are not named until those before them have gone, or have been created.
            group.spares.expires = max(group.spares.expires, now + timing.spare)
        group.spares.trim(ledger, group.unseated() if now < group.spares.expires else {})
    shared = state.service_spares(group)
    if shared.places and now >= shared.expires:
        shared.trim(ledger, {})
    if group.failures.count and now >= group.failures.latest + timing.forget:
        group.failures = NO_FAILURES
    if group.unseen:
        group.cancel(ledger, [name for name, each in group.unseen.items() if now >= each.expires])
    waiting = group.request.waiting
    if group.reservations and any(
        now >= each.expires and each.pod.role not in waiting for each in group.reservations.values()
    ):
        group.cancel(ledger, group.reservations)
        group.pending, group.outdated = {}, True


def next_alarm(state: State, group: Group, now: float) -> float | None:
    return min([moment for moment in _deadlines(state, group, now) if moment > now], default=None)


def _deadlines(state: State, group: Group, now: float) -> Iterator[float]:
    timing, failures = state.timing, group.failures
    for reservation in group.promises():
        yield reservation.expires
    if group.ahead_since is not None:
        yield group.ahead_since + timing.lag
    for spares in (group.spares, state.service_spares(group)):
        if spares.places and spares:
            yield spares.expires
    if failures.count:
        yield from (failures.retry_at, failures.latest + timing.forget, *failures.avoid.values())
    if group.skew_check is not None:
        yield group.skew_check
    if group.shortage:
        yield group.shortage[2] + timing.message
    for resident in group.residents.values():
        if resident.tenant.terminating and group.blocked:
            yield resident.since + timing.terminating
        if resident.tenant.node or not resident.staying:
            continue
        if resident.misfit_since is not None:
            yield resident.misfit_since + timing.misfit
        if resident.tenant.pin in PINNED:
            # Past its deadline, it waits for a sign that the scheduler is alive.
            deadline = resident.since + timing.unbound
            yield deadline if now < deadline else now + timing.unbound / 4
