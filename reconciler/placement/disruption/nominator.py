"""Nominations: which waiting group gets one, keeping it true, and letting it lapse."""

import math
from collections.abc import Container, Iterator, Sequence

from msgspec.structs import replace

from reconciler.api.backoff import backoff
from reconciler.api.placement import Nominated, NominationReason, Place, StoredGroup
from reconciler.api.text import listed, plural
from reconciler.placement.cluster.allocations import TERMINATING
from reconciler.placement.cycle.kept_capacity import is_landing
from reconciler.placement.cycle.queue import queue_sort_key
from reconciler.placement.cycle.withdrawal import unplaced_pods, withdraw_all
from reconciler.placement.disruption.remedies import goals_of, is_beyond_quota, least_harmful, may_act_for
from reconciler.placement.disruption.search import Room, RoomSearch
from reconciler.placement.disruption.sharing import is_being_freed, shared_room
from reconciler.placement.disruption.successors import keep_landings, without_landings
from reconciler.placement.disruption.victims import Movables, VictimSurvey, taken_before
from reconciler.placement.groups.group import Group, Key
from reconciler.placement.groups.quota import update_claim
from reconciler.placement.groups.shortage import Nomination
from reconciler.placement.groups.state import State
from reconciler.placement.solver.exclusions import nodes_in

# Starving groups idle what they are nominated, so beyond the first they get at most this share of the nodes.
_STARVING_SHARE = 0.1
# In multiples of `starvation_after`: how long such a nomination may stand still, and the longest pause after.
_STARVING_PATIENCE = 3
_LONGEST_PAUSE = 36
# Going through this many victims costs as much as simulating one placement. The first few are free.
_READ_PER_ATTEMPT = 50
_READ_FREELY = 250


class Nominator:
    """Makes, reviews and ends nominations. It orders nothing: `Orders` reads those that are confirmed."""

    def __init__(self, state: State) -> None:
        self._state = state
        # By group, until when it is not moved to make room.
        self.resting: dict[Key, float] = {}
        # When a move that made room last turned out not to be needed.
        self.called_off_at = -math.inf
        # How many placements it has simulated, which is what its work costs.
        self.attempts = 0
        self._survey: VictimSurvey | None = None
        self._movables: Movables | None = None
        # The kinds of group for which the present survey has no room.
        self._hopeless: set[object] = set()

    def forget_survey(self) -> None:
        """To be called whenever the cache may have changed."""
        self.forget_movables()
        self._hopeless.clear()

    def forget_movables(self) -> None:
        """To be called before groups are looked at that may have ceased to be healthy."""
        self._survey = self._movables = None

    def forget_victims(self) -> None:
        """To be called when groups have been scheduled, which frees nothing for a kind that had no room."""
        self._survey = None

    def survey(self, now: float) -> VictimSurvey:
        self._movables = self._movables or Movables(self._state, now, self.resting)
        self._survey = self._survey or VictimSurvey(self._state, now, self._movables)
        return self._survey

    def restore(self, stored: Sequence[StoredGroup], now: float) -> None:
        """Keeps everyone out of each stored domain until its group has asked, and the nodes are known."""
        state = self._state
        for each in stored:
            key = each.namespace, each.name
            if each.waited:
                state.waited_since[key] = now - each.waited
            if each.moved_ago is not None:
                self.resting[key] = now - each.moved_ago + state.timing.moved
            if nominated := each.nominated:
                rows = nodes_in(state, nominated.place).nonzero()[0].tolist()
                nodes = frozenset(state.cache.table.at(row).name for row in rows)
                state.nominations[key] = Nomination(nominated, nodes, math.inf, now, made=now, restored=True)

    def review(self, key: Key, may_move: bool, busy: bool, now: float) -> None:
        """Checks one nomination against the cluster as it is. `busy` says that some move is under way."""
        state, nomination = self._state, self._state.nominations[key]
        # The groups and services that it would take may not have been heard yet.
        restoring = nomination.restored and now < nomination.progressed + state.timing.restored
        if (group := state.groups.get(key)) is None:
            return None if restoring else state.end_nomination(key)
        if busy and nomination.nominated.reason == "Moving":
            nomination.progressed = now
        if now >= self.lapses_at(nomination):
            return self._lapse(group, nomination, now)
        if is_landing(state, group):
            return None
        if not goals_of(state, group):
            nomination.confirmed = False
            return None if self._will_ask_again(group, nomination, now) else state.end_nomination(key)
        # The quota that it lacks may be what a successor uses for as long as its move lasts.
        if is_beyond_quota(state, group) and not (busy and nomination.nominated.reason == "Moving"):
            return state.end_nomination(key)
        if not may_act_for(state, group, now):
            nomination.confirmed = False
            return None
        if nomination.shared and self._share_again(group, nomination, now):
            return None
        if self.nominate(group, may_move, now) or self.nominate_starving(group, now):
            return None
        nomination.priority = state.priority(group)
        return None if restoring or self._fits(group, now) else state.end_nomination(key)

    def lapses_at(self, nomination: Nomination) -> float:
        timing = self._state.timing
        patience = _STARVING_PATIENCE * timing.starvation_after if nomination.starving else timing.nomination
        return nomination.progressed + patience

    def starves_at(self, group: Group) -> float:
        """From when it may be nominated a domain although nothing can be done to clear that."""
        if (shortage := group.shortage) is None:
            return math.inf
        return max(shortage.waiting_since + self._state.timing.starvation_after, shortage.lapsed_until)

    def waiting(self, now: float) -> list[Group]:
        """The short groups that could be nominated, by priority and then in queue order."""
        state = self._state
        groups = [
            each
            for each in state.short
            if each.key not in state.nominations and each.shortage and now >= each.shortage.lapsed_until
        ]
        return sorted(groups, key=lambda each: (-state.priority(each), queue_sort_key(state, each)))

    def find(self, group: Group, may_move: bool, now: float) -> Room | None:
        """The least harmful room for the group. It changes nothing."""
        state, planned = self._state, self._state.nominations.get(group.key)
        if not planned and (kind := _kind(group, may_move)) in self._hopeless:
            return None
        if may_act_for(state, group, now):
            for search in self._searches(group, now):
                moves = may_move and not self._is_better_left_waiting(group, search, now)
                room = least_harmful(search, self.survey(now), group, moves, planned)
                # Sharing spares a victim, or spares a serving group the wait for the others' victims.
                if room.harms if room else group.request.has_been_ready:
                    room = shared_room(state, group, search, self.survey(now)) or room
                if room:
                    return room
            if not planned:
                self._hopeless.add(kind)
        return None

    def nominate(self, group: Group, may_move: bool, now: float) -> bool:
        """Nominates the least harmful room, if there is one that something must make way for."""
        room = self.find(group, may_move, now)
        if room is None or not (room.victims or room.shared):
            return False
        self._adopt(group, room, now)
        return True

    def nominate_starving(self, group: Group, now: float) -> bool:
        """Nominates the domain nearest to holding a group that has waited too long. It keeps to one."""
        state, known = self._state, self._state.nominations.get(group.key)
        if group.shortage is None or now < self.starves_at(group) or not may_act_for(state, group, now):
            return False
        if not ((known and known.starving) or self._may_starve_another(group)):
            return False
        if not known and (kind := _kind(group, "starving")) in self._hopeless:
            return False
        with without_landings(state, known.nodes if known else (), now):
            room = self._nearest(group, known, group.shortage.lapsed_in, now)
        if room and room.victims:
            self._adopt(group, room, now)
            return True
        if not known:
            self._hopeless.add(kind)
        return False

    def _nearest(
        self, group: Group, known: Nomination | None, shunned: Container[Place], now: float
    ) -> Room | None:
        for search in self._searches(group, now):
            for only in (known.nominated.place, None) if known else (None,):
                room = search.nearest(self.survey(now), only, shunned)
                # A nominee that fits keeps its nodes until it has taken them.
                if room and (room.victims or known):
                    return room
        return None

    def _searches(self, group: Group, now: float) -> Iterator[RoomSearch]:
        for goal in goals_of(self._state, group):
            search = RoomSearch(self._state, group, goal, now)
            try:
                yield search
            finally:
                read = search.read
                if self._survey:
                    read, self._survey.read = read + self._survey.read, 0
                self.attempts += 1 + search.attempts + max(read - _READ_FREELY, 0) // _READ_PER_ATTEMPT

    def _is_better_left_waiting(self, group: Group, search: RoomSearch, now: float) -> bool:
        """Whether waits have lately ended sooner than moves, and no moves could end them all.

        One that would preempt instead is not: that does more harm than a move in vain.
        """
        state = self._state
        if self.called_off_at <= (lately := now - state.timing.moved):
            return False
        recent = (each for each in state.short if each.shortage and each.shortage.waiting_since > lately)
        rivals = (
            each
            for each in recent
            if state.priority(each) >= state.priority(group)
            and each.may_start_over()
            and not is_beyond_quota(state, each)
        )
        return search.is_oversubscribed(rivals) and not self.survey(now).preemptible(group)

    def _share_again(self, group: Group, nomination: Nomination, now: float) -> bool:
        """Renews a shared nomination, if the others still leave enough over."""
        # Hundreds may share at once, and a search for each in every round would hold up all others.
        recent = now < nomination.needed + self._state.timing.spare
        same = len(nomination.planned) == len(unplaced_pods(group))
        if recent and same and is_being_freed(self._state, nomination):
            nomination.confirmed = group.request.nominated == nomination.nominated.place
            return True
        nomination.shared = False
        for search in self._searches(group, now):
            if room := shared_room(self._state, group, search, self.survey(now)):
                self._adopt(group, room, now)
                return True
        return False

    def _will_ask_again(self, group: Group, nomination: Nomination, now: float) -> bool:
        """Whether a group for which others are harmed asks for nothing only until its own pods have gone."""
        request, timing = group.request, self._state.timing
        if not (nomination.harms and group.shortage) or nomination.restored or unplaced_pods(group):
            return False
        if request.keeps_pods or request.backing_off or group.key in self._state.preempted:
            return False
        if group.terminating(now, timing):
            nomination.progressed = nomination.needed = now
        return now < nomination.needed + timing.spare

    def _fits(self, group: Group, now: float) -> bool:
        """Whether its room has been made, and it has yet to take it."""
        return any(search.fit() is not None for search in self._searches(group, now))

    def _may_starve_another(self, group: Group) -> bool:
        state, service = self._state, (group.request.namespace, group.request.service or group.request.name)
        others = {key: each for key, each in state.nominations.items() if each.starving}
        groups = (state.groups[key].request for key in others if key in state.groups)
        if any((each.namespace, each.service or each.name) == service for each in groups):
            return False
        rivals = [each for each in others.values() if each.priority >= state.priority(group)]
        return sum(len(each.nodes) for each in rivals) < _STARVING_SHARE * len(state.cache.table.row)

    def _adopt(self, group: Group, room: Room, now: float) -> None:
        state, before = self._state, self._state.nominations.get(group.key)
        by_way = {way: tuple(sorted(each.key for each in room.victims if each.way == way)) for way in _WAYS}
        # Where kube-scheduler could take a part of one of ours, that goes whole. One with a budget it spares.
        rivals = {key for each in room.victims if each.way == "Foreign" for key in taken_before(state, each)}
        rivals -= {each.key for each in room.victims}
        whole = (each for each in self.survey(now).preemptible(group) if each.key in rivals) if rivals else ()
        by_way["Preempted"] += tuple(each.key for each in whole if not each.protected)
        nominated, same = (
            _worded(state, room, by_way),
            before if before and before.nodes & room.nodes else None,
        )
        if same and same.harms and nominated.reason == "Terminating":
            nominated = replace(nominated, reason=same.nominated.reason)
        nomination = state.nominations[group.key] = Nomination(
            nominated,
            room.nodes,
            state.priority(group),
            now,
            room.in_the_way,
            made=same.made if same and same.harms else now,
            needed=now,
            moves=by_way["Moved"],
            preemptions=by_way["Preempted"],
            pods=by_way["Foreign"],
            vacating=frozenset(each.key for each in room.victims if each.key in state.groups),
            confirmed=group.request.nominated == room.place,
            planned=() if nominated.reason == "Starving" else tuple(room.planned),
            shared=room.shared,
        )
        alike = before and not before.restored and before.starving == nomination.starving
        # Pods that drain or are within their grace period are on their way, however long that is.
        # So are the nominations that it shares, for as long as they last.
        ending = room.shared or any(
            (one.status is TERMINATING and each.harmless)
            or (one.pod.extras.draining and each.way != "Awaited")
            for each in room.victims
            for one in each.allocations
        )
        if before and alike and not ending:
            if nomination.starving and before.nominated.place != room.place:
                # A change of domain is no progress, and from then on the new one is what counts.
                nomination.progressed = before.progressed
            elif before.in_the_way <= room.in_the_way:
                nomination.progressed, nomination.in_the_way = before.progressed, before.in_the_way
        if before and (before.nodes - room.nodes or before.starving != nomination.starving):
            state.cache.events.capacity_freed = True
        if before is None or (before.nominated, before.confirmed) != (
            nomination.nominated,
            nomination.confirmed,
        ):
            state.dirty[group] = None
        update_claim(state, group)
        keep_landings(state, room.landings, now)
        for victim in (each for each in room.victims if each.way == "Kept"):
            if victim.priority < nomination.priority and victim.service != group.request.service:
                state.free_successor_capacity((victim.key[0], victim.service), victim.key[1])
        if nomination.confirmed and nomination.pods and not nomination.moves:
            self._prepare_to_pin(group, room, now)
        self._hopeless.clear()

    def _prepare_to_pin(self, group: Group, room: Room, now: float) -> None:
        """Gives up the partial groups, itself among them, that keep it from being pinned to its room."""
        state = self._state
        partial = [state.groups[each.key] for each in room.victims if each.way == "Partial"]
        for victim in partial:
            withdraw_all(state, victim, "its group cannot run whole, and another can in its place", now)
        if own := group.may_start_over() and any(group.active()):
            withdraw_all(state, group, "its group preempts whole, in one domain", now)
        if partial or own:
            self.forget_victims()

    def _lapse(self, group: Group, nomination: Nomination, now: float) -> None:
        """Ends one that has stood still. The pause before the next doubles, so it idles ever less."""
        self._state.end_nomination(group.key)
        if shortage := group.shortage:
            first = self._state.timing.starvation_after
            shortage.lapsed_until = now + backoff(first, _LONGEST_PAUSE * first, shortage.lapses)
            shortage.lapses += 1
            shortage.lapsed_in = (*shortage.lapsed_in[-7:], nomination.nominated.place)


_WAYS = ("Moved", "Preempted", "Foreign")


def _kind(group: Group, asked: object) -> object:
    """Groups of one kind have the same room, or none."""
    request = group.request
    tied = request.abandoned or (group.shortage and group.shortage.stuck)
    if tied or any(group.allocations()) or group.failures.count:
        return group, asked
    demand = tuple((role.pods, role.size, role.shape, role.nesting) for role in request.roles.values())
    return (
        request.namespace,
        request.service or request.name,
        request.cohort,
        request.colocation,
        demand,
        asked,
    )


def _worded(state: State, room: Room, by_way: dict[str, tuple[Key, ...]]) -> Nominated:
    """It names no victim: those may be another tenant's, and learn of it from their own events."""
    if any(each.way == "Awaited" for each in room.victims):
        return Nominated(room.place, "Starving", "it has waited long, so what is freed there is kept for it")
    if room.shared:
        return Nominated(room.place, "Terminating", "it waits for what is freed for another group too")
    under_way = {
        (namespace, request.moving.order.roleset)
        for (namespace, _), request in state.moving.items()
        if request.moving
    }
    moves = len(by_way["Moved"]) + sum(each.way == "Freed" and each.key in under_way for each in room.victims)
    steps = [
        f"{plural(moves, 'group')} to move" if moves else "",
        f"{plural(len(by_way['Preempted']), 'group')} to be preempted" if by_way["Preempted"] else "",
        f"kube-scheduler to preempt {plural(len(by_way['Foreign']), 'pod')}" if by_way["Foreign"] else "",
    ]
    reason: NominationReason = "Preempting" if any(steps[1:]) else "Moving" if moves else "Terminating"
    return Nominated(room.place, reason, f"it waits for {listed([*filter(None, steps)] or ['pods to go'])}")
