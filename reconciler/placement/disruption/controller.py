"""The loop that makes room: in rounds it reviews the nominations, makes new ones, and gives the orders."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from reconciler.api.disruption import ServiceDecision, ServiceRequest
from reconciler.api.placement import GroupRequest, Remedy, StoredGroup
from reconciler.placement.cycle.off_limits import OffLimits, PendingReach
from reconciler.placement.cycle.withdrawal import why_not_delegated
from reconciler.placement.disruption.nominator import Nominator
from reconciler.placement.disruption.orders import Orders
from reconciler.placement.disruption.successors import keep_what_was_freed
from reconciler.placement.groups.group import Group, Key
from reconciler.placement.groups.shortage import Nomination
from reconciler.placement.groups.state import State

# A round is followed by this pause, or by ten times the cost of the placements that it simulated
# and of the waiting groups that it went through.
_PAUSE_SECONDS = 0.25
_PAUSE_PER_ATTEMPT = 0.005
_PAUSE_PER_WAITING = 0.001
# A round, or a batch of new groups, turns to no further group once it has simulated this many placements,
# or done as much work in looking for victims.
_ATTEMPTS_PER_CALL = 400


class DisruptionController:
    """Decides all moves and preemptions. It costs nothing while no group waits and no node is drained."""

    def __init__(
        self, state: State, max_moves: int | None, on_fault: Callable[[GroupRequest, Exception], None] | None
    ) -> None:
        self._state, self._on_fault = state, on_fault
        self._nominator = Nominator(state)
        self._orders = Orders(state, max_moves, self._nominator)
        self.counts = self._orders.counts
        # Whether anything has happened since the last round.
        self.changed = False
        self._services: dict[str, Key] = {}
        self._earliest, self._latest = -math.inf, math.inf
        # The waiting groups that the last round had no time for.
        self._postponed: set[Group] = set()

    def begin_call(self) -> None:
        self._nominator.attempts = 0
        self._nominator.forget_survey()

    def restore(self, stored: Sequence[StoredGroup], now: float) -> None:
        self._nominator.restore(stored, now)
        self._orders.restoring_until = now + self._state.timing.restored
        self.changed = True

    def accept(self, request: ServiceRequest, now: float) -> ServiceDecision:
        state, service = self._state, (request.namespace, request.name)
        if (before := state.service_requests.get(service)) and before.uid != request.uid:
            self.release(before.uid, now)
        self._services[request.uid] = service
        state.set_service(service, request)
        # No service's request changes where pods are pending, and many may ask in a row.
        state.memo = {key: each for key, each in state.memo.items() if key is PendingReach}
        self.changed |= before != request
        self._orders.accept(service, request, now)
        if before is None and request.vacant:
            keep_what_was_freed(state, request, now)
        self._trim_successors(service, now)
        return self._orders.decision(service, now)

    def release(self, uid: str, now: float) -> None:
        self.changed = True
        if (service := self._services.pop(uid, None)) is not None:
            self._state.set_service(service, None)
            self._orders.accept(service, None, now)
            self._trim_successors(service, now)

    def post_filter(self, state: State, group: Group, now: float) -> None:
        """Holds a group that was about to be delegated, if room can be made for all of it."""
        lapsed = group.shortage and now < group.shortage.lapsed_until
        if lapsed or group.key in state.nominations or self._nominator.attempts >= _ATTEMPTS_PER_CALL:
            return
        self._nominator.forget_victims()
        if self._nominator.nominate(group, self._orders.may_plan_moves(group.key), now):
            group.cancel(
                state.cache, [name for name, each in group.reservations.items() if not each.allocation]
            )
            group.not_delegated = why_not_delegated(state, group)

    def remedy(self, group: Group, now: float) -> Remedy | None:
        self._nominator.forget_survey()
        if (room := self._nominator.find(group, self._orders.limit > 0, now)) is None:
            return None
        moves, preemptions, pods = (
            tuple(sorted("/".join(each.key) for each in room.victims if each.way == way))
            for way in ("Moved", "Preempted", "Foreign")
        )
        return Remedy(room.place.key, room.place.domain, moves, preemptions, pods) if room.victims else None

    def tick(self, now: float, starting: bool) -> list[str]:
        """Returns the UIDs of the services to wake. While `starting`, some groups have yet to be heard."""
        state, orders = self._state, self._orders
        if not (state.short or state.nominations or state.successors or state.cache.draining) and orders.idle:
            return []
        due = now >= self._latest or (self.changed and now >= self._earliest)
        if due and not (starting or state.watch.lags):
            self._round(now)
        for service in list(state.successors):
            self._trim_successors(service, now)
        return [state.service_requests[service].uid for service in orders.decisions(now)]

    def _round(self, now: float) -> None:
        state, nominator, orders = self._state, self._nominator, self._orders
        self.changed = False
        for key, _ in sorted(state.nominations.items(), key=lambda each: _review_order(each[1])):
            review = partial(nominator.review, key, orders.may_plan_moves(key), bool(orders.advancing), now)
            self._isolate(key, review)
        reviewed, nominator.attempts = nominator.attempts, 0
        waiting = nominator.waiting(now)
        waiting, self._postponed = [each for each in waiting if each in self._postponed] or waiting, set()
        may_move = orders.may_plan_moves(("", ""))
        for group in waiting:
            if nominator.attempts >= _ATTEMPTS_PER_CALL:
                self._postponed.add(group)
            elif self._isolate(group.key, partial(nominator.nominate, group, may_move, now)):
                may_move = orders.may_plan_moves(("", ""))
        starving = [each for each in waiting if now >= nominator.starves_at(each)]
        for group in sorted(starving, key=lambda each: (-state.priority(each), nominator.starves_at(each))):
            if group.key not in state.nominations and group not in self._postponed:
                self._isolate(group.key, partial(nominator.nominate_starving, group, now))
        off_limits = OffLimits(state)
        for group in [each for each in state.short if each.pods]:
            self._isolate(group.key, partial(off_limits.renew, group, now))
        self.changed |= not orders.issue(now)
        nominator.forget_movables()
        self._schedule_next_round(reviewed + nominator.attempts, now)

    def _schedule_next_round(self, attempts: int, now: float) -> None:
        state, nominator, timing = self._state, self._nominator, self._state.timing
        self.changed |= bool(self._postponed)
        self._earliest = now + max(
            _PAUSE_SECONDS, _PAUSE_PER_ATTEMPT * attempts + _PAUSE_PER_WAITING * len(state.short)
        )
        moments = [
            *map(nominator.starves_at, state.short),
            *map(nominator.lapses_at, state.nominations.values()),
        ]
        # Back-offs and grace periods end without an event.
        self._latest = max(
            min([now + timing.review, *(each for each in moments if each > now)]), self._earliest
        )
        for key in [key for key, until in nominator.resting.items() if until <= now]:
            del nominator.resting[key]
        if now >= self._orders.restoring_until:
            state.waited_since.clear()

    def _trim_successors(self, service: Key, now: float) -> None:
        """Frees the capacity that is kept for successors that are not coming."""
        state = self._state
        request, kept = state.service_requests.get(service), state.successors.get(service, {})
        rolling = [name for name, each in kept.items() if each.rollout][: request.incoming if request else 0]
        for name, each in list(kept.items()):
            outgoing = each.rollout and request is not None and name in request.outgoing
            if outgoing and _frees_more(state, (service[0], name), now):
                each.expires = now + state.timing.spare
            moving = (
                request is not None and request.moving is not None and request.moving.order.roleset == name
            )
            if not (
                self._orders.keeps(service, name) or ((name in rolling or moving) and now < each.expires)
            ):
                state.free_successor_capacity(service, name)
            elif not (each.rollout or moving):
                each.expires = now + state.timing.spare

    def _isolate(self, key: Key, step: Callable[[], object]) -> object:
        """Runs a step so that a fault in it costs this group its nomination, and harms no other."""
        try:
            return step()
        except Exception as error:
            if self._on_fault is None or (group := self._state.groups.get(key)) is None:
                raise
            self._state.end_nomination(key)
            self._on_fault(group.request, error)
            return None


def _review_order(nomination: Nomination) -> tuple[bool, float, bool]:
    """Those that others share go first. After a restart, only their reason still tells which those are."""
    return nomination.shared, -nomination.priority, nomination.restored and not nomination.harms


def _frees_more(state: State, roleset: Key, now: float) -> bool:
    """Whether one of the RoleSet's pods holds capacity, and can still be expected to go."""
    holding = (each for each in state.members.get(roleset, {}).values() if each.allocation)
    return any(not each.pod.terminating or now < each.overdue_at(state.timing) for each in holding)
