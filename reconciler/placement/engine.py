"""The placement engine: watches in, requests in, decisions out.

It reads no clock and does no I/O, and it is the only keeper of reservations, so two shards are
never promised the same room. When room appears, `tick` reserves it for the waiting groups in their
order and only then wakes them, so the outcome does not depend on which shard answers first.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from sys import intern
from typing import get_args

from msgspec.structs import replace

from reconciler.api.cluster_views import Node, Tenant, View
from reconciler.api.errors import one_line
from reconciler.api.pins import PlacedReason
from reconciler.placement.culling import choose
from reconciler.placement.explaining import explanation
from reconciler.placement.groups import LARGE, Group, Key
from reconciler.placement.messages import Cull, Decision, Explanation, GroupRequest
from reconciler.placement.nodes import EVERY
from reconciler.placement.review import review
from reconciler.placement.roster import observe_tenant
from reconciler.placement.serving import serve, serve_surge
from reconciler.placement.state import Service, State
from reconciler.placement.timing import Timing
from reconciler.placement.upkeep import accept, expire, next_alarm
from reconciler.placement.verdict import verdict
from reconciler.placement.victims import Sentence
from reconciler.placement.waitlist import Waitlist, precedence

__all__ = ["Engine", "Stats", "Timing"]

# Events alone have a large group reviewed at most once in this many seconds for each of its pods.
_PAUSE_PER_POD = 0.0002
_DEFAULT_TIMING = Timing()
_SUPERSEDED = Decision("Held", False, "a newer RoleSet has the same name")


@dataclass(frozen=True)
class Stats:
    # By reason. Every reason is present.
    groups: dict[str, int]
    reservations: int
    stale_pins_total: int
    nodes: int
    free_gpus: int


class Engine:
    """With `on_fault`, a group that raises is reported to it and held until it asks again, and no other
    suffers. Without, the exception reaches the caller.
    """

    def __init__(
        self,
        timing: Timing = _DEFAULT_TIMING,
        on_fault: Callable[[GroupRequest, Exception], None] | None = None,
    ) -> None:
        self._state, self._on_fault = State(timing), on_fault
        self._by_uid: dict[str, Group] = {}
        self._waitlist = Waitlist(self._state)
        self._reasons = Counter[str]()
        # All the groups that have promises, and some that had.
        self._promising: dict[Group, None] = {}
        # When large groups may next be reviewed.
        self._paused: dict[Group, float] = {}
        # Those that have raised in this call.
        self._faulty: set[Group] = set()
        self._alarms: list[tuple[float, str]] = []
        self._woken: set[str] = set()
        # The groups that had pinned pods at the first request and have not asked since.
        self._awaited: set[Key] = set()
        self._recovery_ends: float | None = None

    def observe(self, old: View | None, new: View | None, now: float) -> None:
        """Takes in one change of a watched object."""
        state, view = self._state, new or old
        if isinstance(view, Tenant):
            observe_tenant(state, old if isinstance(old, Tenant) else None, view if new else None, now)
        elif isinstance(view, Node):
            known = state.ledger.table.get(view.name)
            if not (new and known and replace(view, version=known.version) == known):
                state.ledger.set_node(view.name, view if new else None)
                state.suspect_groups_on(view.name)
        elif view is not None:
            state.catalog.put(view, present=new is not None)
            state.ledger.room_appeared = True

    def decide(self, requests: Sequence[GroupRequest], now: float) -> dict[str, Decision]:
        """Answers requests that arrived together, by UID. Of two for one group, the later counts."""
        if self._recovery_ends is None:
            self._begin_recovery(now)
        self._begin_call(now)
        asked = {request.uid: self._register(request, now) for request in requests}
        current = [group for uid, group in asked.items() if self._by_uid.get(uid) is group]
        self._serve(current, now)
        self._woken -= asked.keys()
        return {uid: group.decision or _SUPERSEDED for uid, group in asked.items()}

    def cull(self, cull: Cull, now: float) -> tuple[str, ...] | None:
        """The names that should go. None, only just after a start, means "ask again shortly"."""
        if self._recovery_ends is None:
            self._begin_recovery(now)
        names = [cull.name] if cull.kind == "Pod" else [n for each in cull.choices for n in each.candidates]
        unheard = any((cull.namespace, name) not in self._state.groups for name in names)
        if unheard and self._recovery_ends is not None and now < self._recovery_ends:
            return None
        self._begin_call(now)
        return choose(self._state, cull, now)

    def explain(self, uid: str, now: float) -> Explanation:
        """Why a group is where it is, or what it lacks. It changes nothing."""
        group = self._by_uid.get(uid)
        if group is None or group.decision is None:
            return Explanation(("placement has not been asked about it",), ())
        return explanation(self._state, group, now)

    def release(self, uid: str, now: float) -> None:
        """Forgets a group. Its pods take their room for as long as they exist."""
        if (group := self._by_uid.pop(uid, None)) is None:
            return
        state = self._state
        self._give_up(group, None)
        service = state.services[key := (group.request.namespace, group.request.service)]
        del service.names[group.request.name]
        state.unsettle(*key, group.request.name)
        if service.rolls or group.request.spreads:
            # Its pods are about to be deleted, and its successor must not count them.
            names = {group.request.name}
            state.condemn(uid, Sentence(key[0], "RoleSet", key[1], names, now + state.timing.victim))
        if not service.names:
            state.services.pop(key).spares.trim(state.ledger, {})
        del state.groups[group.key]
        state.recount_group(*group.key)
        if not group.residents:
            del state.members[group.key]
        self._paused.pop(group, None)
        self._woken.discard(uid)

    def tick(self, now: float) -> set[str]:
        """The groups whose decision has changed since their shard last heard."""
        state = self._state
        self._begin_call(now)
        while self._alarms and self._alarms[0][0] <= now:
            moment, uid = heapq.heappop(self._alarms)
            if (group := self._by_uid.get(uid)) and group.alarm == moment:
                group.alarm = None
                state.touched[group] = None
        groups = [group for group in state.touched if self._paused.get(group, now) <= now]
        # Expiry first, so that the room it frees is offered in this same tick.
        for group in groups:
            self._guarded(expire, group, now)
        self._serve(groups, now)
        woken, self._woken = self._woken, set()
        return woken

    @property
    def state(self) -> State:
        """For readers that change nothing."""
        return self._state

    @property
    def promised(self) -> int:
        """How many pods have a pin and no node yet."""
        return self._state.ledger.promised

    def stats(self) -> Stats:
        table = self._state.ledger.table
        return Stats(
            groups={reason: self._reasons[reason] for reason in get_args(PlacedReason)},
            reservations=sum(
                each.occupant is not None for group in self._promising for each in group.promises()
            ),
            stale_pins_total=self._state.stale_pins,
            nodes=len(table.row),
            free_gpus=int(table.free_accelerators(EVERY).sum()),
        )

    def _register(self, request: GroupRequest, now: float) -> Group:
        state, key = self._state, (intern(request.namespace), intern(request.name))
        for known in (state.groups.get(key), self._by_uid.get(request.uid)):
            if known and (known.request.uid, known.request.service) != (request.uid, request.service):
                self.release(known.request.uid, now)
        if (group := self._by_uid.get(request.uid)) is None:
            group = Group(request, state.members.setdefault(key, {}), now)
            self._by_uid[request.uid] = state.groups[key] = group
            state.services.setdefault((key[0], intern(request.service)), Service()).names[key[1]] = None
            if key not in self._awaited:
                # It is back after a release, or it has taken the name of one that has gone.
                state.victims.forget("RoleSet", *key)
            state.recount_group(*key)
            for resident in group.residents.values():
                if resident.tenant.failed and not resident.tenant.terminating:
                    state.record_failure(group, resident, resident.tenant.node, now)
            if key in self._awaited:
                self._awaited.remove(key)
                state.ledger.room_appeared |= not self._awaited
        self._guarded(lambda state, group, now: accept(state, group, request, now), group, now)
        return group

    def _serve(self, changed: Iterable[Group], now: float) -> None:
        """Serves those groups, and the waiting ones whose turn it is."""
        groups = dict.fromkeys(changed)
        retried = [group for group in self._waitlist.due(now) if group not in groups]
        if not (groups or retried):
            return
        idle = set(retried)
        groups.update(dict.fromkeys(retried))
        places: dict[Group, tuple[object, ...]] = {}

        def prepare(state: State, group: Group, now: float) -> None:
            review(state, group, now)
            if not group.blocked:
                return
            if self._recovering(now) and not group.residents and not group.unmanaged:
                group.waits_for = "waits while placement finishes the groups that it had begun"
            else:
                places[group] = precedence(state, group) if len(groups) > 1 else ()

        for group in groups:
            self._guarded(prepare, group, now)
        queue = sorted(places, key=places.__getitem__)
        for group in queue:
            if group in idle and self._waitlist.is_hopeless(group):
                # Those before it have taken the room.
                del groups[group]
            else:
                self._guarded(serve, group, now)
        for group in queue:
            if group.blocked and group in groups:
                self._guarded(serve_surge, group, now)
        for group in groups:
            self._guarded(self._conclude, group, now)

    def _conclude(self, state: State, group: Group, now: float) -> None:
        if group.spares.places:
            group.spares.trim(state.ledger, group.unseated())
            state.unsettle(group.request.namespace, group.request.service, group.request.name)
        self._record(group, verdict(state, group, now))
        alarm = next_alarm(state, group, now)
        if group.blocked and self._recovery_ends is not None and self._recovering(now):
            alarm = min(alarm or self._recovery_ends, self._recovery_ends)
        if alarm is not None and (group.alarm is None or alarm < group.alarm):
            group.alarm = alarm
            heapq.heappush(self._alarms, (alarm, group.request.uid))
        if (size := len(group.residents) + len(group.pending)) > LARGE:
            self._paused[group] = now + _PAUSE_PER_POD * size

    def _record(self, group: Group, decision: Decision | None) -> None:
        before, group.decision = group.decision, decision
        if before:
            self._reasons[before.reason] -= 1
        if decision:
            self._reasons[decision.reason] += 1
            if before is None or group.outdated or _is_news(before, decision, group):
                group.outdated = False
                self._woken.add(group.request.uid)
        self._waitlist.put(group)
        if group.reservations or group.unseen:
            self._promising[group] = None
        else:
            self._promising.pop(group, None)
            group.rest()

    def _give_up(self, group: Group, decision: Decision | None) -> None:
        """Frees all that was promised to the group or kept for it."""
        group.cancel(self._state.ledger, [*group.reservations, *group.unseen])
        group.spares.trim(self._state.ledger, {})
        group.pending, group.outdated = {}, False
        self._state.touched.pop(group, None)
        self._record(group, decision)

    def _guarded(self, step: Callable[[State, Group, float], None], group: Group, now: float) -> None:
        if group in self._faulty:
            return
        try:
            step(self._state, group, now)
        except Exception as error:
            if self._on_fault is None:
                raise
            self._faulty.add(group)
            self._give_up(group, Decision("Held", False, f"placement failed on it: {one_line(error)}"))
            self._on_fault(group.request, error)

    def _begin_call(self, now: float) -> None:
        self._faulty.clear()
        self._state.ledger.census.trim()
        for sentence in self._state.victims.expire(now):
            self._state.recount(sentence)

    def _begin_recovery(self, now: float) -> None:
        self._recovery_ends = now + self._state.timing.recovery
        self._awaited = {
            key
            for key, residents in self._state.members.items()
            if any(each.tenant.pin and each.staying for each in residents.values())
        }

    def _recovering(self, now: float) -> bool:
        return bool(self._awaited) and self._recovery_ends is not None and now < self._recovery_ends


def _is_news(before: Decision, after: Decision, group: Group) -> bool:
    """A pin that has been used, or a stale pod that has gone, is no news to the shard."""
    return before is not after and (
        (before.reason, before.placed, before.message, before.domains)
        != (after.reason, after.placed, after.message, after.domains)
        or not set(after.stale) <= set(before.stale)
        or any(before.pins.get(name) != after.pins.get(name) for name in group.pending)
    )
