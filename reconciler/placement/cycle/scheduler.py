"""Takes groups through review, service and verdict, and keeps track of who must be looked at next."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from reconciler.api.errors import one_line
from reconciler.api.placement import BATCH_PODS, Decision, GroupRequest
from reconciler.placement.cycle.assign import schedule, schedule_surge
from reconciler.placement.cycle.decision import build_decision
from reconciler.placement.cycle.queue import UnschedulableQueue, queue_sort_key
from reconciler.placement.cycle.requests import expire, next_alarm
from reconciler.placement.cycle.stale_pins import validate_pins
from reconciler.placement.groups.group import LARGE, Group, Key
from reconciler.placement.groups.state import State

# Events alone have a large group reviewed at most once in this many seconds for each of its pods.
_PAUSE_PER_POD = 0.0002


class Recovery:
    """After a start, new groups wait a little for those that already have pods."""

    def __init__(self, state: State) -> None:
        self._state, self._begun, self.ends = state, False, float("-inf")
        # The groups that had pinned pods at the first request and have not asked since.
        self.awaited: set[Key] = set()

    def begin(self, now: float) -> None:
        """Only the first call counts."""
        if not self._begun:
            self._begun, self.ends = True, now + self._state.timing.recovery
            self.awaited = {
                key
                for key, residents in self._state.members.items()
                if any(each.tenant.pin and each.staying for each in residents.values())
            }

    def heard_from(self, key: Key) -> None:
        if key in self.awaited:
            self.awaited.remove(key)
            if not self.awaited:
                # A set keeps its memory until it is cleared.
                self.awaited.clear()
                self._state.ledger.room_appeared = True

    def holds_back(self, now: float) -> bool:
        return bool(self.awaited) and now < self.ends


class Scheduler:
    def __init__(self, state: State, on_fault: Callable[[GroupRequest, Exception], None] | None) -> None:
        self._state, self._on_fault = state, on_fault
        self.recovery = Recovery(state)
        # How many decisions have each reason.
        self.reasons = Counter[str]()
        # All the groups that have promises, and some that had.
        self.promising: dict[Group, None] = {}
        # How many promises are for roles that wait to start, in all and by group.
        self.parked = 0
        self._parked: dict[Group, int] = {}
        # Those that have raised in this call.
        self.faulty: set[Group] = set()
        # UIDs of those whose decision has changed since their shard last heard.
        self.woken: set[str] = set()
        self._waitlist = UnschedulableQueue(state)
        # When large groups may next be reviewed.
        self._paused: dict[Group, float] = {}
        self._alarms: list[tuple[float, str]] = []

    def tick(self, by_uid: Mapping[str, Group], now: float) -> set[str]:
        touched = self._state.touched
        while self._alarms and self._alarms[0][0] <= now:
            moment, uid = heapq.heappop(self._alarms)
            if (group := by_uid.get(uid)) and group.alarm == moment:
                group.alarm = None
                touched[group] = None
        groups, pods = list[Group](), 0
        for group in touched:
            # Those that are passed over stay touched, for a later tick.
            if self._paused.get(group, now) <= now and not (group.blocked and pods >= BATCH_PODS):
                groups.append(group)
                pods += group.request.missing if group.blocked else 0
        # Expiry first, so that the room it frees is offered in this same tick.
        for group in groups:
            self.guarded(expire, group, now)
        self.serve(groups, now)
        woken, self.woken = self.woken, set()
        return woken

    def forget(self, group: Group) -> None:
        self._give_up(group, None)
        self._paused.pop(group, None)
        self.woken.discard(group.request.uid)

    def serve(self, changed: Iterable[Group], now: float) -> None:
        """Serves those groups, and the waiting ones whose turn it is."""
        groups = dict.fromkeys(changed)
        retried = [group for group in self._waitlist.due(now) if group not in groups]
        if not (groups or retried):
            return
        idle = set(retried)
        groups.update(dict.fromkeys(retried))
        places: dict[Group, tuple[object, ...]] = {}

        def prepare(state: State, group: Group, now: float) -> None:
            validate_pins(state, group, now)
            if not group.blocked:
                return
            if self.recovery.holds_back(now) and not group.residents and not group.unmanaged:
                group.waits_for = "waits while placement finishes the groups that it had begun"
            else:
                places[group] = queue_sort_key(state, group) if len(groups) > 1 else ()

        for group in groups:
            self.guarded(prepare, group, now)
        queue = sorted(places, key=places.__getitem__)
        for group in queue:
            if group in idle and self._waitlist.is_hopeless(group):
                # Those before it have taken the room.
                del groups[group]
            else:
                self.guarded(schedule, group, now)
        for group in queue:
            if group.blocked and group in groups:
                self.guarded(schedule_surge, group, now)
        for group in groups:
            self.guarded(self._conclude, group, now)

    def _conclude(self, state: State, group: Group, now: float) -> None:
        if group.spares.places:
            group.spares.trim(state.ledger, group.unseated())
            state.unsettle(group.request.namespace, group.request.service, group.request.name)
        self._record(group, build_decision(state, group, now))
        alarm = next_alarm(state, group, now)
        if group.blocked and self.recovery.holds_back(now):
            alarm = min(alarm or self.recovery.ends, self.recovery.ends)
        if alarm is not None and (group.alarm is None or alarm < group.alarm):
            group.alarm = alarm
            heapq.heappush(self._alarms, (alarm, group.request.uid))
        if (size := len(group.residents) + len(group.pending) + sum(group.request.unnamed.values())) > LARGE:
            self._paused[group] = now + _PAUSE_PER_POD * size

    def _record(self, group: Group, decision: Decision | None) -> None:
        before, group.decision = group.decision, decision
        if before:
            self.reasons[before.reason] -= 1
        if decision:
            self.reasons[decision.reason] += 1
            if before is None or group.outdated or _is_news(before, decision, group):
                group.outdated = False
                self.woken.add(group.request.uid)
        self._waitlist.put(group)
        self.parked -= self._parked.pop(group, 0)
        if waiting := group.request.waiting:
            seated = (each.pod.role for each in group.reservations.values() if each.occupant)
            if count := sum(role in waiting for role in seated):
                self._parked[group] = count
                self.parked += count
        if group.reservations or group.unseen:
            self.promising[group] = None
        else:
            self.promising.pop(group, None)
            group.rest()

    def _give_up(self, group: Group, decision: Decision | None) -> None:
        """Frees all that was promised to the group or kept for it."""
        group.cancel(self._state.ledger, [*group.reservations, *group.unseen])
        group.spares.trim(self._state.ledger, {})
        group.pending, group.outdated = {}, False
        self._state.touched.pop(group, None)
        self._record(group, decision)

    def guarded(self, step: Callable[[State, Group, float], None], group: Group, now: float) -> None:
        if group in self.faulty:
            return
        try:
            step(self._state, group, now)
        except Exception as error:
            if self._on_fault is None:
                raise
            self.faulty.add(group)
            self._give_up(group, Decision("Held", False, f"placement failed on it: {one_line(error)}"))
            self._on_fault(group.request, error)


def _is_news(before: Decision, after: Decision, group: Group) -> bool:
    """A pin that has been used, or a stale pod that has gone, is no news to the shard."""
    return before is not after and (
        (before.reason, before.placed, before.message, before.domains, before.drained)
        != (after.reason, after.placed, after.message, after.domains, after.drained)
        or not set(after.stale) <= set(before.stale)
        or any(before.pins.get(name) != after.pins.get(name) for name in group.pending)
    )
