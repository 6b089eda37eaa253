"""The moves and preemptions that each service's shard is told to make, within the limits on moves.

An order is given only straight after what it serves has been checked. It is withdrawn at any time.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from reconciler.api.backoff import backoff
from reconciler.api.disruption import MoveOrder, Preemption, ServiceDecision, ServiceRequest
from reconciler.placement.cycle.off_limits import PendingReach
from reconciler.placement.disruption.maintenance import (
    draining_under,
    first_that_fits,
    waiting_text,
    wanted_moves,
)
from reconciler.placement.disruption.nominator import Nominator
from reconciler.placement.groups.group import Key
from reconciler.placement.groups.state import State

_NOTHING = ServiceDecision()
# Without `--max-moves`, one group in this many may be moving.
_GROUPS_PER_MOVE = 20
# A round turns to the maintenance of no further service once it has found no place for this many.
_SEARCHES_PER_ROUND = 50
_DAY = 86_400.0


@dataclass
class DisruptionCounts:
    """What has been done on an engine's orders."""

    # The moves that have begun, by reason, and those of them that were given up.
    moves: Counter[str] = field(default_factory=Counter)
    abandoned: int = 0
    # The groups of ours that were deleted.
    preemptions: int = 0


@dataclass
class _Move:
    """A move that is under way, and why it should be given up, if it should."""

    order: MoveOrder
    successor: str
    begun: float
    # The nodes that were being drained then.
    draining: frozenset[str]
    failure: str = ""
    needless: str = ""
    # Its successor has landed on one of those, as pods that tolerate a cordon and have no pin may every time.
    in_vain: bool = False


class Orders:
    """Each service's decision, from the confirmed nominations and from maintenance."""

    def __init__(self, state: State, max_moves: int | None, nominator: Nominator) -> None:
        self._state, self._max_moves = state, max_moves
        self._nominator, self._resting = nominator, nominator.resting
        self.counts = DisruptionCounts()
        # Until then, a group that has not been heard from may still exist.
        self.restoring_until = float("-inf")
        # By service: the move that it has been told to begin, and the one under way.
        self._ordered: dict[Key, MoveOrder] = {}
        self._moving: dict[Key, _Move] = {}
        # By service: why its maintenance waits, and when to look again.
        self._waiting: dict[Key, tuple[str, float]] = {}
        # By service whose maintenance the last round had no time for: since when it has had no turn.
        self._postponed: dict[Key, float] = {}
        # By service whose successors have failed: how many in a row, and until when it moves nothing.
        self._failures: dict[Key, tuple[int, float]] = {}
        self._asking: dict[Key, ServiceRequest] = {}
        # By service in a rollout: until when that waits, at most, for others' delegated pods to be replaced.
        self._rollouts: dict[Key, float] = {}
        # What each service was last told, unless that was nothing.
        self._told: dict[Key, ServiceDecision] = {}

    @property
    def limit(self) -> int:
        default = max(len(self._state.groups) // _GROUPS_PER_MOVE, 1)
        return default if self._max_moves is None else self._max_moves

    @property
    def under_way(self) -> int:
        return len(self._moving)

    @property
    def advancing(self) -> dict[Key, str]:
        """By service, the RoleSet of each move that counts toward the limit: not one that stands still."""
        state = self._state

        def stands_still(service: Key, move: _Move) -> bool:
            pods = state.members.get((service[0], move.successor), {}).values()
            return state.service_requests[service].frozen or any(each.pod.unschedulable for each in pods)

        found: dict[Key, str] | None = state.memo.get("advancing")
        if found is None:
            moving = (each for each in self._moving.items() if not stands_still(*each))
            found = state.memo["advancing"] = {key: move.order.roleset for key, move in moving}
        return found

    @property
    def idle(self) -> bool:
        """Whether nothing is ordered, under way or asked for."""
        return not (self._told or self._moving or self._asking or self._state.preempted)

    def may_plan_moves(self, nominee: Key) -> bool:
        """Whether a move for this group could begin soon. Otherwise its nodes would idle behind others'."""
        nominations = self._state.nominations
        planned = {key for other, each in nominations.items() if other != nominee for key in each.moves}
        planned |= {(service[0], order.roleset) for service, order in self._ordered.items()}
        own = nominations[nominee].vacating if nominee in nominations else frozenset()
        moving = {(service[0], name) for service, name in self.advancing.items()}
        return len((planned | moving) - own) < self.limit

    def accept(self, service: Key, request: ServiceRequest | None, now: float) -> None:
        """Follows a service's new request, or its end."""
        self._asking.pop(service, None)
        if request and request.requested:
            self._asking[service] = request
        if request and request.outgoing:
            self._rollouts.setdefault(service, now + self._state.timing.settle)
        else:
            self._rollouts.pop(service, None)
        if service in self._waiting:
            self._waiting[service] = self._waiting[service][0], now
        move, before = request.moving if request else None, self._moving.get(service)
        if before and (move is None or move.successor != before.successor):
            self._ended(service, before, now)
            if request and before.order.roleset in request.deleted:
                self._state.expect_termination((service[0], before.order.roleset), now)
        if move and service not in self._moving:
            self._moving[service] = _Move(
                move.order, move.successor, now, frozenset(self._state.cache.draining)
            )
            self._resting[service[0], move.successor] = now + self._state.timing.moved
            if self._ordered.pop(service, None):
                self.counts.moves[move.order.reason] += 1
        if request is None:
            for each in (self._ordered, self._waiting, self._failures, self._told):
                each.pop(service, None)

    def issue(self, now: float) -> bool:
        """Gives the orders that the nominations, which have just been reviewed, and maintenance call for.

        False if it had no time for some service's maintenance.
        """
        state, before = self._state, self._ordered
        self._ordered, preempted = {}, dict[Key, Preemption]()
        confirmed = [(key, each) for key, each in state.nominations.items() if each.confirmed]
        # Of two that need the same service's moves, the one that is nearer to running goes first.
        confirmed.sort(key=lambda each: (-each[1].priority, len(each[1].moves)))
        complete = self._maintain(before, now)
        for nominee, nomination in confirmed:
            for key in (each for each in nomination.moves if each in state.groups):
                service = key[0], state.groups[key].request.service
                if not self._obstacle(service, now):
                    self._ordered[service] = MoveOrder(key[1], "Defragment", "/".join(nominee))
            # A move can fail, and then the victims would have gone for nothing.
            for key in nomination.preemptions if not self._awaits_moves(nominee) else ():
                preempted.setdefault(key, Preemption(key[1], "/".join(nominee)))
        # A standalone RoleSet stays a victim until its pods have gone, or they would keep their capacity.
        for key, preemption in state.preempted.items():
            if key in state.groups and any(each.pod.terminating for each in state.groups[key].pods.values()):
                preempted.setdefault(key, preemption)
        self._set_preempted(preempted)
        return complete

    def decisions(self, now: float) -> dict[Key, ServiceDecision]:
        """Withdraws the orders that no longer hold. Returns the decisions that have changed."""
        self._withdraw()
        victims = self._victims()
        changed = {}
        for service in {*self._told, *self._ordered, *self._moving, *self._waiting, *victims}:
            if (decision := self._decision(service, victims, now)) != self._told.get(service, _NOTHING):
                changed[service] = decision
                self._tell(service, decision)
        return changed

    def decision(self, service: Key, now: float) -> ServiceDecision:
        self._withdraw()
        self._tell(service, decision := self._decision(service, self._victims(), now))
        return decision

    def keeps(self, service: Key, name: str) -> bool:
        """Whether the RoleSet's move is planned or ordered, so that its successor's capacity stays kept."""
        order = self._ordered.get(service)
        planned = (each.moves for each in self._state.nominations.values())
        return bool(order and order.roleset == name) or any((service[0], name) in each for each in planned)

    def _maintain(self, before: dict[Key, MoveOrder], now: float) -> bool:
        state, waiting, self._waiting = self._state, self._waiting, {}
        wanted, in_vain = wanted_moves(state, self._asking), 0
        postponed, self._postponed = self._postponed, {}
        for service in sorted(
            wanted.keys() - self._moving.keys(),
            key=lambda each: (each not in before, postponed.get(each, math.inf), each),
        ):
            orders, (text, again) = wanted[service], waiting.get(service, ("", now))
            if obstacle := self._obstacle(service, now):
                self._waiting[service] = waiting_text(orders[0], obstacle), now
            elif now < again:
                self._waiting[service] = text, again
            elif in_vain >= _SEARCHES_PER_ROUND and service not in before:
                self._waiting[service] = text, again
                self._postponed[service] = postponed.get(service, now)
            elif isinstance(found := first_that_fits(state, service, orders, now), str):
                self._waiting[service], in_vain = (found, now + state.timing.review), in_vain + 1
            else:
                self._ordered[service] = found
        return not self._postponed

    def _obstacle(self, service: Key, now: float) -> str:
        """Why the service can be given no move now."""
        if (request := self._state.service_requests.get(service)) is None:
            return "its service is not known"
        if request.halted or service in self._moving or service in self._ordered:
            return request.halted or "its service moves one group at a time"
        if request.at_ceiling:
            return "its service waits for another of its RoleSets to go"
        if now < self._failures.get(service, (0, now))[1]:
            return "its service's last move was given up a short while ago"
        if len(self.advancing) + len(self._ordered) >= self.limit:
            return f"--max-moves allows {self.limit} at once"
        return ""

    def _awaits_moves(self, nominee: Key) -> bool:
        nomination = self._state.nominations[nominee]
        moving = ((service[0], name) for service, name in self.advancing.items())
        return bool(nomination.moves) or not nomination.vacating.isdisjoint(moving)

    def _withdraw(self) -> None:
        state = self._state

        def stands(nominee: str) -> bool:
            nomination = state.nominations.get(_key(nominee))
            return nomination is not None and nomination.confirmed and not state.watch.lags

        for service, order in list(self._ordered.items()):
            request = state.service_requests[service]
            reason = stands(order.cause) if order.reason == "Defragment" else self._is_wanted(service, order)
            if not reason or request.halted or request.at_ceiling or order.roleset in request.unready:
                del self._ordered[service]
        if state.preempted:
            known = {key: each for key, each in state.preempted.items() if key in state.groups}
            self._set_preempted({key: each for key, each in known.items() if stands(each.preemptor)})

    def _set_preempted(self, preempted: dict[Key, Preemption]) -> None:
        state = self._state
        for key in state.preempted.keys() - preempted.keys():
            group = state.groups.get(key)
            self.counts.preemptions += group is None or not any(group.active())
        for key in state.preempted.keys() ^ preempted.keys():
            if group := state.groups.get(key):
                state.dirty[group] = None
        state.preempted = preempted

    def _victims(self) -> dict[Key, list[Preemption]]:
        victims = defaultdict(list)
        for key, preemption in sorted(self._state.preempted.items()):
            if (service := self._state.service_request(self._state.groups[key])) and not service.frozen:
                victims[service.namespace, service.name].append(preemption)
        return victims

    def _decision(self, service: Key, victims: dict[Key, list[Preemption]], now: float) -> ServiceDecision:
        called_off = ""
        if move := self._moving.get(service):
            # The pods that show a failure go before its service can say that it has given the move up.
            failure, move.needless = self._review(service, move, now)
            ready = move.successor not in self._state.service_requests[service].unready
            move.failure = "" if ready else move.failure or failure
            move.in_vain |= not move.draining.isdisjoint(
                draining_under(self._state, (service[0], move.successor))
            )
            called_off = move.failure or move.needless
        waiting = (
            self._waiting[service][0] if service in self._waiting and service not in self._moving else ""
        )
        preempt, holds = tuple(victims.get(service, ())), self._holds_rollout(service, now)
        return ServiceDecision(
            self._ordered.get(service), called_off, preempt, waiting, holds, self._unsure(service)
        )

    def _unsure(self, service: Key) -> bool:
        """An order is also missing while the watch lags, and until a stored nomination is reviewed."""
        state, request = self._state, self._state.service_requests.get(service)
        if request is None or not request.preempted:
            return False
        return any(
            each.restored
            or any(key in state.groups and _service_of(state, key) == service for key in each.preemptions)
            for each in state.nominations.values()
        )

    def _holds_rollout(self, service: Key, now: float) -> bool:
        state = self._state
        if now >= self._rollouts.get(service, now) or not state.short:
            return False
        if PendingReach not in state.memo:
            state.memo[PendingReach] = PendingReach(state)
        return bool(state.memo[PendingReach].endangers(service))

    def _tell(self, service: Key, decision: ServiceDecision) -> None:
        self._told[service] = decision
        if decision == _NOTHING:
            del self._told[service]

    def _review(self, service: Key, move: _Move, now: float) -> tuple[str, str]:
        """How the move has failed, and why it is needed no more. One that anybody relies on goes on."""
        state, key = self._state, (service[0], move.successor)
        request, successor = state.service_requests[service], state.groups.get(key)
        if move.successor not in request.unready:
            return "", ""
        if now >= move.begun + request.patience:
            return f"its successor is not Ready after {request.patience} s", ""
        pods = state.members.get(key, {}).values()
        serves = successor.may_serve() if successor else any(each.pod.ready for each in pods)
        if serves or move.order.roleset in request.unready:
            return "", ""
        if successor and successor.shortage and now >= successor.shortage.since + state.timing.spare:
            return "its successor has found no capacity", ""
        if move.order.reason == "Drain" and draining_under(state, key):
            return "its successor is on a node that is being drained too", ""
        if move.order.reason == "Defragment" and not request.movable:
            return "", "its service is no longer movable"
        if move.order.reason != "Defragment":
            return "", "" if self._is_wanted(service, move.order) else "it need no longer leave its nodes"
        nominee = state.groups.get(_key(move.order.cause))
        waits = nominee.shortage is not None if nominee else now < self.restoring_until
        return "", "" if waits else f"RoleSet {move.order.cause} waits no more"

    def _is_wanted(self, service: Key, order: MoveOrder) -> bool:
        request = self._state.service_requests[service]
        if order.reason == "Requested":
            return any(name == order.roleset for name, _ in request.requested)
        return request.movable and bool(draining_under(self._state, (service[0], order.roleset)))

    def _ended(self, service: Key, move: _Move, now: float) -> None:
        timing, (failures, _) = self._state.timing, self._failures.pop(service, (0, now))
        del self._moving[service]
        if move.failure or move.needless:
            self.counts.abandoned += 1
            self._resting[service[0], move.order.roleset] = now + timing.moved
        if move.needless and move.order.reason == "Defragment":
            self._nominator.called_off_at = now
        if move.failure or move.in_vain:
            first = timing.moved if move.in_vain else timing.spare
            self._failures[service] = failures + 1, now + backoff(first, _DAY, failures)


def _key(text: str) -> Key:
    namespace, _, name = text.partition("/")
    return namespace, name


def _service_of(state: State, group: Key) -> Key:
    return group[0], state.groups[group].request.service
