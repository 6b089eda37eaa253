"""The placement engine: watches in, requests in, decisions out.

It reads no clock and does no I/O, and it is the only keeper of reservations, so two shards are
never promised the same room. When room appears, `tick` reserves it for the waiting groups in their
order and only then wakes them, so the outcome does not depend on which shard answers first.
"""

import heapq
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

from msgspec.structs import replace

from reconciler.api.cluster_views import Node, Tenant, View
from reconciler.api.pins import PlacedReason
from reconciler.placement.culling import choose
from reconciler.placement.explaining import explanation
from reconciler.placement.groups import Group, Key
from reconciler.placement.messages import Cull, Decision, Explanation, GroupRequest
from reconciler.placement.nodes import EVERY
from reconciler.placement.review import review_pods, review_reservations
from reconciler.placement.roster import observe_tenant
from reconciler.placement.serving import Turn
from reconciler.placement.state import Service, State
from reconciler.placement.timing import Timing
from reconciler.placement.upkeep import accept, expire, next_alarm
from reconciler.placement.verdict import verdict
from reconciler.placement.victims import Sentence

__all__ = ["Engine", "Stats", "Timing"]

# Waiting groups are retried this many to a call, and a round over all of them starts no sooner
# than this many seconds for each after the last. So a long queue cannot starve new requests.
_RETRIES_PER_CALL = 32
_PAUSE_PER_RETRY = 0.002
_DEFAULT_TIMING = Timing()


@dataclass(frozen=True)
class Stats:
    # By reason. Every reason is present.
    groups: dict[str, int]
    reservations: int
    stale_pins_total: int
    nodes: int
    free_gpus: int


class Engine:
    def __init__(self, timing: Timing = _DEFAULT_TIMING) -> None:
        self._state = State(timing)
        self._by_uid: dict[str, Group] = {}
        self._blocked: dict[Group, None] = {}
        # Those of them that spread.
        self._blocked_by_counts: dict[Group, None] = {}
        self._retries: deque[Group] = deque()
        self._next_round = float("-inf")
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
        self._expire_victims(now)
        asked = {request.uid: self._register(request, now) for request in requests}
        current = [group for uid, group in asked.items() if self._by_uid.get(uid) is group]
        self._serve([*current, *self._due_retries(now)], now)
        self._woken -= asked.keys()
        superseded = Decision("Held", False, "a newer RoleSet has the same name")
        return {uid: group.decision or superseded for uid, group in asked.items()}

    def cull(self, cull: Cull, now: float) -> tuple[str, ...] | None:
        """The names that should go. None, only just after a start, means "ask again shortly"."""
        if self._recovery_ends is None:
            self._begin_recovery(now)
        names = [cull.name] if cull.kind == "Pod" else [n for each in cull.choices for n in each.candidates]
        unheard = any((cull.namespace, name) not in self._state.groups for name in names)
        if unheard and self._recovery_ends is not None and now < self._recovery_ends:
            return None
        self._expire_victims(now)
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
        group.cancel(state.ledger, [*group.reservations, *group.unseen])
        group.spares.trim(state.ledger, {})
        group.pending, group.decision = {}, None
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
        if not group.residents:
            del state.members[group.key]
        state.touched.pop(group, None)
        self._blocked.pop(group, None)
        self._blocked_by_counts.pop(group, None)
        self._woken.discard(uid)

    def tick(self, now: float) -> set[str]:
        """The groups whose decision has changed since their shard last heard."""
        state = self._state
        self._expire_victims(now)
        while self._alarms and self._alarms[0][0] <= now:
            moment, uid = heapq.heappop(self._alarms)
            if (group := self._by_uid.get(uid)) and group.alarm == moment:
                group.alarm = None
                state.touched[group] = None
        # Expiry first, so that the room it frees is offered in this same tick.
        for group in state.touched:
            expire(state, group, now)
        if groups := [*state.touched, *self._due_retries(now)]:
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
        groups, table = self._by_uid.values(), self._state.ledger.table
        reasons = Counter(group.decision.reason for group in groups if group.decision)
        return Stats(
            groups={reason: reasons[reason] for reason in get_args(PlacedReason)},
            reservations=sum(each.occupant is not None for group in groups for each in group.promises()),
            stale_pins_total=self._state.stale_pins,
            nodes=len(table.row),
            free_gpus=int(table.free_accelerators(EVERY).sum()),
        )

    def _register(self, request: GroupRequest, now: float) -> Group:
        state, key = self._state, (request.namespace, request.name)
        for known in (state.groups.get(key), self._by_uid.get(request.uid)):
            if known and (known.request.uid, known.request.service) != (request.uid, request.service):
                self.release(known.request.uid, now)
        if (group := self._by_uid.get(request.uid)) is None:
            group = Group(request, state.members.setdefault(key, {}), now)
            self._by_uid[request.uid] = state.groups[key] = group
            state.services.setdefault((request.namespace, request.service), Service()).names[request.name] = (
                None
            )
            if key not in self._awaited:
                # It is back after a release, or it has taken the name of one that has gone.
                state.victims.forget("RoleSet", *key)
            for resident in group.residents.values():
                if resident.tenant.failed and not resident.tenant.terminating:
                    state.record_failure(group, resident, resident.tenant.node, now)
            if key in self._awaited:
                self._awaited.remove(key)
                state.ledger.room_appeared |= not self._awaited
        accept(state, group, request, now)
        return group

    def _serve(self, groups: Iterable[Group], now: float) -> None:
        state, unique = self._state, dict.fromkeys(groups)
        for group in unique:
            state.touched.pop(group, None)
            expire(state, group, now)
            review_pods(state, group, now)
            if group.suspect:
                review_reservations(state, group, now)
            group.suspect, group.waits_for, group.not_delegated = False, "", ""
            state.unsettle(group.request.namespace, group.request.service, group.request.name)

        turns = []
        blocked = [group for group in unique if group.blocked]
        for group in sorted(blocked, key=self._precedence) if len(blocked) > 1 else blocked:
            if self._recovering(now) and not group.residents and not group.unmanaged:
                group.waits_for = "waits while placement finishes the groups that it had begun"
            else:
                turns.append((group, Turn(state, group, now)))
        for step in (Turn.serve, Turn.serve_surge):
            for group, turn in turns:
                if group.blocked:
                    step(turn)
                    state.unsettle(group.request.namespace, group.request.service, group.request.name)
        for group in unique:
            self._conclude(group, now)

    def _conclude(self, group: Group, now: float) -> None:
        state, uid = self._state, group.request.uid
        if group.spares.places:
            group.spares.trim(state.ledger, group.unseated())
            state.unsettle(group.request.namespace, group.request.service, group.request.name)
        before, group.decision = group.decision, verdict(state, group, now)
        if before is None or group.outdated or _is_news(before, group.decision, group):
            group.outdated = False
            self._woken.add(uid)
        alarm = next_alarm(state, group, now)
        if group.blocked:
            self._blocked[group] = None
            if group.request.spreads:
                self._blocked_by_counts[group] = None
            if self._recovery_ends is not None and self._recovering(now):
                alarm = min(alarm or self._recovery_ends, self._recovery_ends)
        else:
            self._blocked.pop(group, None)
            self._blocked_by_counts.pop(group, None)
        if alarm is not None and (group.alarm is None or alarm < group.alarm):
            group.alarm = alarm
            heapq.heappush(self._alarms, (alarm, uid))

    def _precedence(self, group: Group) -> tuple[object, ...]:
        """Groups that have pods, then by priority, then the largest, then the longest waiting."""
        request = group.request
        needs = [self._state.catalog.need(request.namespace, pod.shape) for pod in group.pending.values()]
        size = [-sum(amounts) for amounts in zip(*(need.size for need in needs), strict=True)]
        priority = max((need.priority for need in needs), default=0)
        return not (group.residents or any(group.promises())), -priority, size, group.since, group.key

    def _due_retries(self, now: float) -> list[Group]:
        state, ledger = self._state, self._state.ledger
        if (ledger.room_appeared or state.counts_changed) and not self._retries and now >= self._next_round:
            waiting = self._blocked if ledger.room_appeared else self._blocked_by_counts
            ledger.room_appeared = state.counts_changed = False
            self._retries.extend(sorted(waiting, key=self._precedence))
            self._next_round = now + _PAUSE_PER_RETRY * max(0, len(self._retries) - _RETRIES_PER_CALL)
        due = (self._retries.popleft() for _ in range(min(len(self._retries), _RETRIES_PER_CALL)))
        return [group for group in due if group in self._blocked]

    def _expire_victims(self, now: float) -> None:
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
    return (
        (before.reason, before.placed, before.message, before.domains)
        != (after.reason, after.placed, after.message, after.domains)
        or not set(after.stale) <= set(before.stale)
        or any(before.pins.get(name) != after.pins.get(name) for name in group.pending)
    )
