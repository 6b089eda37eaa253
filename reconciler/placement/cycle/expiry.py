"""What time does to a group: what expires, and when the group must be looked at next."""

from collections.abc import Iterator

from reconciler.placement.groups.backoff import NO_FAILURES
from reconciler.placement.groups.group import PINNED, Group
from reconciler.placement.groups.state import State


def expire(state: State, group: Group, now: float) -> None:
    """Lets go of what has run out."""
    cache, timing = state.cache, state.timing
    if group.reserved.by_role:
        if group.terminating(now, timing) or (group.request.unnamed and group.reservations):
            # Its pods are not named until those before them have gone, or have been created.
            group.reserved.expires = max(group.reserved.expires, now + timing.spare)
        group.reserved.trim(cache, group.unassigned() if now < group.reserved.expires else {})
    shared = state.service_of(group).reserved
    if shared.by_role and now >= shared.expires:
        shared.trim(cache, {})
    if group.failures.count and now >= group.failures.latest + timing.forget:
        group.failures = NO_FAILURES
    if group.unseen:
        group.cancel(cache, [name for name, each in group.unseen.items() if now >= each.expires])
    waiting = group.request.waiting
    if group.reservations and any(
        now >= each.expires and each.pod.role not in waiting for each in group.reservations.values()
    ):
        group.cancel(cache, group.reservations)
        group.pending, group.outdated = {}, True


def trim_reserved(state: State, group: Group, now: float) -> None:
    """Frees the group's reserved capacity beyond what its pods without a node could use."""
    group.reserved.trim(state.cache, group.unassigned())


def next_requeue(state: State, group: Group, now: float) -> float | None:
    return min([moment for moment in _deadlines(state, group, now) if moment > now], default=None)


def _deadlines(state: State, group: Group, now: float) -> Iterator[float]:
    timing, failures = state.timing, group.failures
    for reservation in group.all_reservations():
        yield reservation.expires
    if group.ahead_since is not None:
        yield group.ahead_since + timing.lag
    for reserved in (group.reserved, state.service_of(group).reserved):
        if reserved.by_role and reserved:
            yield reserved.expires
    if failures.count:
        yield from (failures.retry_at, failures.latest + timing.forget, *failures.avoid.values())
    if group.skew_check is not None:
        yield group.skew_check
    if group.fit_message:
        yield group.fit_message.expires
    for tracked in group.pods.values():
        if tracked.pod.terminating and group.blocked:
            yield tracked.since + timing.terminating
        if tracked.pod.node or not tracked.active:
            continue
        if tracked.misfit_since is not None:
            yield tracked.misfit_since + timing.misfit
        if tracked.pod.pin in PINNED:
            # Past its deadline, it waits for a sign that the scheduler is alive.
            deadline = tracked.since + timing.unbound
            yield deadline if now < deadline else now + timing.unbound / 4
