"""Gives a group's pending pods their pins, or the reason that they wait."""

from collections.abc import Sequence

from reconciler.placement.attempt import Attempt
from reconciler.placement.cohorts import is_service_wide
from reconciler.placement.delegation import delegated
from reconciler.placement.groups import PINNED, Group, Reservation
from reconciler.placement.messages import Wanted
from reconciler.placement.state import State
from reconciler.placement.terms import Terms, concessions

OWN_PODS_TO_GO = "waits for its own terminating pods to go"


class Turn:
    """One group's turn. The unit of success is the group until it has been Ready, then the replica."""

    def __init__(self, state: State, group: Group, now: float) -> None:
        self._state, self._group, self._now = state, group, now
        self._request = group.request

    def serve(self) -> None:
        """Serves the pods that are within their role's desired size."""
        pods = [pod for pod in self._group.pending.values() if not pod.surge]
        if not self._unpinned(pods):
            return
        if not self._request.has_been_ready:
            self._serve_unit(pods, whole=True)
            return
        # Placing them all at once is cheaper, and finds a better domain if the group has lost its own.
        homeless = not any(self._group.seats())
        if not (self._may_plan(pods) and self._commit(self._unpinned(pods), Terms(whole=homeless))):
            self._serve_replicas(pods)

    def serve_surge(self) -> None:
        group = self._group
        if not self._unpinned([pod for pod in group.pending.values() if not pod.surge]):
            self._serve_replicas([pod for pod in group.pending.values() if pod.surge])

    def _serve_replicas(self, pods: Sequence[Wanted]) -> None:
        replicas: dict[str, list[Wanted]] = {}
        for pod in sorted(pods, key=lambda pod: pod.index or 0):
            replicas.setdefault(pod.replica, []).append(pod)
        need, namespace = self._state.catalog.need, self._request.namespace
        kept = self._group.spares.places
        held: set[object] = set()
        for unit in sorted(
            replicas.values(),
            key=lambda unit: (bool(kept.get(unit[0].role)), need(namespace, unit[0].shape).size, len(unit)),
            reverse=True,
        ):
            # One like it has just found no room, and nothing has been freed since.
            role = self._request.roles.get(unit[0].role)
            tied = role is not None and role.nesting is not None and len(unit) < role.size
            likeness = (unit[0].role, unit[0].shape, len(unit), unit[0].replica if tied else "")
            if (missing := self._unpinned(unit)) and (likeness not in held or len(missing) < len(unit)):
                self._serve_unit(unit, whole=False)
                if self._unpinned(unit) and not self._must_wait(unit):
                    held.add(likeness)

    def _serve_unit(self, unit: Sequence[Wanted], whole: bool) -> None:
        group = self._group
        if why := self._must_wait(unit):
            group.waits_for = why
            return
        if not self._may_plan(unit):
            self._delegate(self._unpinned(unit))
            return
        missing = self._unpinned(unit)
        if self._commit(missing, Terms(whole)):
            return
        if len(missing) < len(unit):
            # The pins that remain may be what stands in the way, and are no use without the rest.
            group.cancel(self._state.ledger, (pod.name for pod in unit))
            if self._commit(unit, Terms(whole)):
                return
        if self._shard_is_ahead() or self._fits_once_leavers_go(unit, Terms(whole)):
            group.waits_for = OWN_PODS_TO_GO
            return
        for terms in concessions(self._request, whole):
            if self._commit(unit, terms):
                return
            if self._fits_once_leavers_go(unit, terms):
                group.waits_for = OWN_PODS_TO_GO
                return
        if whole and self._withdraw():
            group.waits_for = OWN_PODS_TO_GO
        elif not self._request.hold:
            self._delegate(unit)

    def _must_wait(self, unit: Sequence[Wanted]) -> str:
        group = self._group
        if group.unmanaged:
            return ""
        if any(pod.name in group.residents for pod in unit):
            return OWN_PODS_TO_GO
        if not self._request.has_been_ready and any(
            each.stale and not each.tenant.terminating for each in group.residents.values()
        ):
            return OWN_PODS_TO_GO
        if self._now < group.failures.retry_at:
            return f"backs off after {group.failures.count} failed placements"
        return ""

    def _may_plan(self, unit: Sequence[Wanted]) -> bool:
        group, request = self._group, self._request
        if (
            group.unmanaged
            or group.failures.count >= self._state.timing.max_failures
            or self._must_wait(unit)
        ):
            return False
        # Once a new group is with the scheduler, pins for the rest of it could only pull it apart.
        handed_over = any(each.tenant.pin == "Delegated" for each in group.floating()) or any(
            each.pin.kind == "Delegated" for each in group.promises()
        )
        return request.hold or request.has_been_ready or not handed_over

    def _unpinned(self, pods: Sequence[Wanted]) -> list[Wanted]:
        return [pod for pod in pods if pod.name not in self._group.reservations]

    def _commit(self, pods: Sequence[Wanted], terms: Terms) -> bool:
        return Attempt(self._state, self._group, pods, terms, self._now).commit()

    def _shard_is_ahead(self) -> bool:
        since = self._group.ahead_since
        return since is not None and self._now < since + self._state.timing.lag

    def _fits_once_leavers_go(self, unit: Sequence[Wanted], terms: Terms) -> bool:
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
        if movable and self._commit([], Terms(whole=True, move=True)):
            why = "the rest of its group does not fit beside it, so the group moves"
        elif request.hold:
            why = "the rest of its group does not fit, so the whole group is held"
        else:
            return False
        for resident in staying:
            resident.stale = why
            self._state.record_failure(group, resident, "", self._now)
        return True

    def _delegate(self, pods: Sequence[Wanted]) -> None:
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
