"""Completing a group whose pods were left to kube-scheduler, or giving up one that must not stay partial."""

from reconciler.placement.cycle.withdrawal import (
    nodes_afresh,
    nodes_in_place,
    start_over,
    withdraw,
    withdraw_all,
)
from reconciler.placement.groups.group import Group
from reconciler.placement.groups.state import State


def repair(state: State, group: Group, now: float) -> None:
    """Places a short group again the moment that it fits whole, unless kube-scheduler can complete it."""
    if (shortage := group.shortage) is None or not is_repairable(state, group, now):
        return
    request = group.request
    if request.paused:
        _hold_whole_once(state, group, now)
        return
    if not (pending := group.unpinned_pending()):
        return
    if nodes_in_place(state, group, now) is not None:
        if shortage.fits_since is None:
            shortage.fits_since = now
        refused = any(each.pod.unschedulable for each in pending)
        if refused and now >= shortage.fits_since + state.timing.settle and is_modelled(state, group):
            withdraw(state, group, pending, "its group now fits, and kube-scheduler has not bound it")
            state.record_failure(group, pending[0], "", now)
        return
    shortage.fits_since = None
    if _has_left_its_domain(group) and has_settled(state, group, now) and nodes_afresh(state, group, now):
        withdraw(state, group, pending, "its group has left the domain that it requires, and fits in another")
        state.record_failure(group, pending[0], "", now)
        return
    if not may_start_over(state, group, now) or start_over(state, group, now):
        return
    if request.hold and any(each.pod.node for each in group.active()):
        withdraw_all(state, group, "the rest of its group does not fit, so the whole group is held", now)


def _has_left_its_domain(group: Group) -> bool:
    """Whether it serves only with roles that stand apart. They stay, and tie the others to nothing."""
    bound = {each.role for each in group.pods.values() if each.pod.node}
    return bool(bound) and bound <= set(group.request.exempt) and group.may_serve()


def _hold_whole_once(state: State, group: Group, now: float) -> None:
    """Only once, because the next try may well create the same pods again, and be refused the same rest."""
    holds = group.request.hold and any(group.active()) and not group.withdrawn_in_backoff
    if holds and has_settled(state, group, now) and group.may_start_over():
        group.withdrawn_in_backoff = True
        withdraw_all(state, group, "the rest of its group cannot be created, so the whole group is held", now)


def is_repairable(state: State, group: Group, now: float) -> bool:
    """False while something else is deciding the group's fate, or while our view of it may be wrong."""
    request, failures = group.request, group.failures
    if request.keeps_pods or request.pin == "None" or state.watch.lags:
        return False
    if now < failures.retry_at or failures.faults >= state.timing.max_failures:
        return False
    return not any(
        (each.stale and not each.pod.terminating) or (each.active and each.pod.extras.gated)
        for each in group.pods.values()
    )


def may_start_over(state: State, group: Group, now: float) -> bool:
    """`Group.may_start_over`. Pods that are ready, or that we did not place, are first given some time."""
    cheap = all(each.pod.pin and not each.pod.ready for each in group.active())
    return group.may_start_over() and (cheap or has_settled(state, group, now))


def has_settled(state: State, group: Group, now: float) -> bool:
    """Whether it has been short for longer than a watch lags or kube-scheduler backs off."""
    return group.shortage is not None and now >= group.shortage.since + state.timing.settle


def is_modelled(state: State, group: Group) -> bool:
    """Whether finding capacity for its pods means that kube-scheduler will bind them."""
    request = group.request
    shapes = (state.pod_info(request, role.shape).shape for role in request.roles.values() if role.pods)
    return not any(shape.unmodelled for shape in shapes)
