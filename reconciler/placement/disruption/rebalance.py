"""Finding the group whose move would repair a skewed or split service.

A move is tried by scheduling a simulated successor, so it is judged by where that would really
go. It must make no spread policy's counts less even and leave no group split, and it must either even
a policy that is beyond its `maxSkew` or join a split group. So every move lowers the number of split
groups plus the sum of each domain's squared count, which is why rebalancing ends and never returns.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

from reconciler.api.placement import RebalanceRequest, Relocation
from reconciler.placement.cycle.assign import schedule
from reconciler.placement.cycle.decision import build_decision
from reconciler.placement.groups.group import Group
from reconciler.placement.groups.location import current_domains
from reconciler.placement.groups.pending_deletions import PendingDeletion
from reconciler.placement.groups.simulation import Simulation, simulate, successor_of
from reconciler.placement.groups.state import State
from reconciler.placement.spread.policy import GroupSkew

# Each is a whole placement, and nothing else is decided meanwhile.
_SIMULATIONS_PER_MOVE = 16


class Rebalancer:
    """The search, at one moment, for moves that would rebalance a service. It leaves the state as it was."""

    def __init__(self, state: State, now: float) -> None:
        self._state, self._now = state, now

    def answer(self, request: RebalanceRequest, groups: Sequence[Group], most: int) -> tuple[Relocation, ...]:
        """The moves, or the gain, that the request asks about. `groups` are those that it names."""
        state, namespace = self._state, request.namespace
        with simulate(state) as simulation:
            deletion = PendingDeletion(namespace, "RoleSet", request.name, self._deleted(request), self._now)
            simulation.mark_for_deletion(request.uid, deletion)
            if not request.move:
                return self._moves(groups, most)
            move = self._gain(*(state.groups[namespace, name] for name in request.move))
            return (move,) if move else ()

    def _deleted(self, request: RebalanceRequest) -> set[str]:
        """The service's groups that it names no more, and that their own shards have yet to release."""
        state, namespace = self._state, request.namespace
        service = state.services.get((namespace, request.name))
        unnamed = set(service.names if service else ()).difference(request.groups, request.move or ())
        return {name for name in unnamed if not state.groups[namespace, name].request.standalone}

    def _moves(self, groups: Sequence[Group], most: int) -> tuple[Relocation, ...]:
        """Up to `most` moves, each found as if those before it had been made."""
        unmoved, found = list(groups), list[Relocation]()
        with simulate(self._state) as made:
            while len(found) < most and (move := self._next(unmoved, made)):
                found.append(move)
                unmoved = [group for group in unmoved if group.request.name != move.roleset]
        return tuple(found)

    def _gain(self, group: Group, successor: Group) -> Relocation | None:
        """The move from one to the other, if it is one."""
        landed = successor.decision or build_decision(self._state, successor, self._now).decision
        if group.decision is None or landed.reason != "Planned":
            return None
        evens = False
        for skew in self._skews(group):
            source = next(map(skew.number, skew.occupied), None)
            target = next(map(skew.number, current_domains(self._state, successor, skew.policy.key)), None)
            if source is None or target is None:
                return None
            # Without either of the two.
            others = skew.total.copy()
            others[target] -= 1
            if others[target] > others[source]:
                return None
            lowest = min(others[skew.counted], default=others[target])
            evens |= others[target] < others[source] and others[source] + 1 - lowest > skew.policy.max_skew
        if not evens and not _is_split(group):
            return None
        return Relocation(
            group.request.name, "Skewed" if evens else "Split", group.decision.domains, landed.domains
        )

    def _next(self, groups: Sequence[Group], made: Simulation) -> Relocation | None:
        """The best move, which is added to those that have been `made`."""
        for group in islice(self._candidates(groups), _SIMULATIONS_PER_MOVE):
            with simulate(self._state) as trial:
                if move := self._gain(group, trial.add(successor_of(group.request), schedule, self._now)):
                    trial.delete(group, self._now)
                    made.take_over(trial)
                    return move
        return None

    def _candidates(self, groups: Sequence[Group]) -> Iterator[Group]:
        """One for each kind of place, those of the fullest domains first, and split ones among equals."""
        kinds: dict[object, tuple[tuple[float, bool], Group]] = {}
        for group in groups:
            occupied = [current_domains(self._state, group, each.key)[:1] for each in group.request.spread]
            split = _is_split(group)
            if (kind := (split, *map(tuple, occupied))) not in kinds:
                excess = sum(map(_excess, self._skews(group)))
                kinds[kind] = (excess, split), group
        ranked = sorted(kinds.values(), key=lambda each: each[0], reverse=True)
        return (group for rank, group in ranked if any(rank))

    def _skews(self, group: Group) -> list[GroupSkew]:
        state = self._state
        return [
            GroupSkew(state, group, each, current_domains(state, group, each.key))
            for each in group.request.spread
        ]


def _is_split(group: Group) -> bool:
    return group.decision is not None and group.decision.reason == "Split"


def _excess(skew: GroupSkew) -> float:
    """How far the group's domain is beyond `maxSkew`."""
    if not skew.exceeded() or (current := skew.number(skew.occupied[0])) is None:
        return 0
    return float(skew.total[current] + 1 - skew.total[skew.counted].min() - skew.policy.max_skew)
