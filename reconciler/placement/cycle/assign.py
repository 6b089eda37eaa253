"""Gives a group's pending pods their pins, or the reason that they wait."""

from collections.abc import Sequence

from reconciler.api.placement import PendingPod
from reconciler.placement.cycle.delegation import delegated
from reconciler.placement.groups.colocation import is_service_wide
from reconciler.placement.groups.group import PINNED, Group, Reservation
from reconciler.placement.groups.state import State
from reconciler.placement.solver.attempt import Attempt
from reconciler.placement.solver.relaxations import Relaxation, relaxations

OWN_PODS_TO_GO = "waits for its own terminating pods to go"
# More replicas than this are tried together, in halves, before any is tried alone.
_FEW_REPLICAS = 16


def schedule(state: State, group: Group, now: float) -> None:
    """Serves the pods that are within their role's desired size."""
    _Turn(state, group, now).serve()
    state.unsettle(group.request.namespace, group.request.service, group.request.name)


def schedule_surge(state: State, group: Group, now: float) -> None:
    _Turn(state, group, now).serve_surge()
    state.unsettle(group.request.namespace, group.request.service, group.request.name)


class _Turn:
    """One group's turn. The unit of success is the group until it has been Ready, then the replica."""

    def __init__(self, state: State, group: Group, now: float) -> None:
        self._state, self._group, self._now = state, group, now
        self._request = group.request

    def serve(self) -> None:
        pods = [pod for pod in self._group.pending.values() if not pod.surge]
        if not self._unpinned(pods):
            return
        if not self._request.has_been_ready:
            self._serve_unit(pods, whole=True)
            return
        # Placing them all at once is cheaper, and finds a better domain if the group has lost its own.
        homeless = not any(self._group.seats())
        if not (self._may_plan(pods) and self._commit(self._unpinned(pods), Relaxation(whole=homeless))):
            self._serve_replicas(pods)

    def serve_surge(self) -> None:
        group = self._group
        if not self._unpinned([pod for pod in group.pending.values() if not pod.surge]):
            self._serve_replicas([pod for pod in group.pending.values() if pod.surge])

    def _serve_replicas(self, pods: Sequence[PendingPod]) -> None:
        replicas: dict[str, list[PendingPod]] = {}
        for pod in sorted(pods, key=lambda pod: pod.index or 0):
            replicas.setdefault(pod.replica, []).append(pod)
        need, namespace = self._state.catalog.need, self._request.namespace
        kept = self._group.spares.places
        units = sorted(
            replicas.values(),
            key=lambda unit: (bool(kept.get(unit[0].role)), need(namespace, unit[0].shape).size, len(unit)),
            reverse=True,
        )
        self._serve_run([unit for unit in units if self._unpinned(unit)], {})

    def _serve_run(self, units: list[list[PendingPod]], unplaced: dict[object, bool]) -> None:
        """`unplaced` has the likeness of each replica that found no room, and whether it was delegated."""
        if len(units) > _FEW_REPLICAS:
            # Each attempt reads the whole group, so one for every replica would be quadratic.
            if not self._serve_together(units, unplaced):
                self._serve_run(units[: len(units) // 2], unplaced)
                self._serve_run(units[len(units) // 2 :], unplaced)
            return
        for unit in units:
            likeness, missing = self._likeness(unit), self._unpinned(unit)
            # One like it has just been held, and nothing has been freed since.
            if missing and (unplaced.get(likeness, True) or len(missing) < len(unit)):
                self._serve_unit(unit, whole=False)
                if not self._unpinned(unit):
                    if self._group.reservations[missing[0].name].occupant is None:
                        unplaced[likeness] = True
                elif not self._must_wait(unit):
                    unplaced[likeness] = False

    def _serve_together(self, units: list[list[PendingPod]], unplaced: dict[object, bool]) -> bool:
        pods = [pod for unit in units for pod in unit]
        if len(self._unpinned(pods)) < len(pods) or self._must_wait(pods):
            return False
        outcomes = {unplaced.get(self._likeness(unit)) for unit in units}
        if outcomes == {None}:
            return self._may_plan(pods) and self._commit(pods, Relaxation())
        if outcomes == {True}:
            self._delegate(pods)
        return len(outcomes) == 1

    def _likeness(self, unit: Sequence[PendingPod]) -> object:
        role = self._request.roles.get(unit[0].role)
        tied = role is not None and role.nesting is not None and len(unit) < role.size
        return unit[0].role, unit[0].shape, len(unit), unit[0].replica if tied else ""

    def _serve_unit(self, unit: Sequence[PendingPod], whole: bool) -> None:
        group = self._group
        if why := self._must_wait(unit):
            group.waits_for = why
            return
        if not self._may_plan(unit):
            self._delegate(self._unpinned(unit))
            return
        missing = self._unpinned(unit)
        if self._commit(missing, Relaxation(whole)):
            return
        if len(missing) < len(unit):
            # The pins that remain may be what stands in the way, and are no use without the rest.
            group.cancel(self._state.ledger, (pod.name for pod in unit))
            if self._commit(unit, Relaxation(whole)):
                return
        if self._shard_is_ahead() or self._fits_once_leavers_go(unit, Relaxation(whole)):
            group.waits_for = OWN_PODS_TO_GO
            return
        for terms in relaxations(self._request, whole):
            if self._commit(unit, terms):
                return
            if self._fits_once_leavers_go(unit, terms):
                group.waits_for = OWN_PODS_TO_GO
                return
        if whole and self._withdraw():
            group.waits_for = OWN_PODS_TO_GO
        elif not self._request.hold:
            self._delegate(unit)

    def _must_wait(self, unit: Sequence[PendingPod]) -> str:
        group = self._group
        if group.unmanaged:
            return ""
        if group.residents and any(pod.name in group.residents for pod in unit):
            return OWN_PODS_TO_GO
        if (
            group.residents
            and not self._request.has_been_ready
            and any(each.stale and not each.tenant.terminating for each in group.residents.values())
        ):
            return OWN_PODS_TO_GO
        if self._now < group.failures.retry_at:
            return f"backs off after {group.failures.count} failed placements"
        return ""

    def _may_plan(self, unit: Sequence[PendingPod]) -> bool:
        group, request = self._group, self._request
        if (
            group.unmanaged
            or group.failures.count >= self._state.timing.max_failures
            or self._must_wait(unit)
        ):
            return False
        if request.hold or request.has_been_ready:
            return True
        # Once a new group is with the scheduler, pins for the rest of it could only pull it apart.
        handed_over = any(each.tenant.pin == "Delegated" for each in group.floating()) or any(
            each.pin.kind == "Delegated" for each in group.promises()
        )
        return not handed_over

    def _unpinned(self, pods: Sequence[PendingPod]) -> list[PendingPod]:
        return [pod for pod in pods if pod.name not in self._group.reservations]

    def _commit(self, pods: Sequence[PendingPod], terms: Relaxation) -> bool:
        return Attempt(self._state, self._group, pods, terms, self._now).commit()

    def _shard_is_ahead(self) -> bool:
        since = self._group.ahead_since
        return since is not None and self._now < since + self._state.timing.lag

    def _fits_once_leavers_go(self, unit: Sequence[PendingPod], terms: Relaxation) -> bool:
        leaving = self._group.leaving(self._now, self._state.timing)
        if not leaving:
            return False
        with self._state.ledger.without([each.occupant for each in leaving if each.occupant]):
            return Attempt(self._state, self._group, unit, terms, self._now).would_fit()

    def _withdraw(self) -> bool:
        """Gives up the pods of a group that cannot be completed where it is and has never served.

        That is worth it if the whole group fits elsewhere, or if it must not hold room in part.
        """
        group, request = self._group, self._request
        staying = list(group.staying())
        if not staying or any(each.tenant.ready or each.tenant.pin not in PINNED for each in staying):
            return False
        tied = request.colocation or request.spread or any(role.nesting for role in request.roles.values())
        movable = tied and not is_service_wide(request)
        if movable and self._commit([], Relaxation(whole=True, move=True)):
            why = "the rest of its group does not fit beside it, so the group moves"
        elif request.hold:
            why = "the rest of its group does not fit, so the whole group is held"
        else:
            return False
        for resident in staying:
            resident.stale = why
            self._state.record_failure(group, resident, "", self._now)
        return True

    def _delegate(self, pods: Sequence[PendingPod]) -> None:
        if not pods:
            return
        pins = delegated(self._state, self._group, list(pods))
        if isinstance(pins, str):
            self._group.not_delegated = pins
            return
        expires = self._now + self._state.timing.reservation
        for pod in pods:
            self._group.reservations[pod.name] = Reservation(pod, pins[pod.name], None, expires)
        self._state.counts_changed = True
