"""Finding the group whose move would repair a skewed or split service.

A move is rehearsed by placing a stand-in for its successor, so it is judged by where that would really
go. It must make no spread policy's counts less even and leave no group split, and it must either even
a policy that is beyond its `maxSkew` or join a split group. So every move lowers the number of split
groups plus the sum of each domain's squared count, which is why rebalancing ends and never returns.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import islice

from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.placement import GroupRequest, PendingPod, Relocation
from reconciler.placement.cycle.assign import schedule
from reconciler.placement.cycle.decision import build_decision
from reconciler.placement.groups.group import Group
from reconciler.placement.groups.location import current_domains
from reconciler.placement.groups.pending_deletions import PendingDeletion
from reconciler.placement.groups.state import State
from reconciler.placement.spread.policy import GroupSkew

# Each is a whole placement, and nothing else is decided meanwhile.
_REHEARSALS_PER_MOVE = 16


class Rebalancer:
    def __init__(
        self,
        state: State,
        register: Callable[[GroupRequest, float], Group],
        release: Callable[[str, float], None],
        now: float,
    ) -> None:
        self._state, self._register, self._release, self._now = state, register, release, now

    def moves(self, groups: Sequence[Group], most: int) -> tuple[Relocation, ...]:
        """Each is found as if those before it had been made."""
        state, staying, found = self._state, list(groups), list[Relocation]()
        with ExitStack() as undo:
            while len(found) < most and (best := self._next(staying, undo)):
                group, move = best
                found.append(move)
                staying.remove(group)
                request = group.request
                gone = PendingDeletion(
                    request.namespace, "RoleSet", request.service, {request.name}, self._now
                )
                state.condemn(_alias(request.uid, "gone"), gone)
                undo.callback(
                    state.condemn, _alias(request.uid, "gone"), PendingDeletion("", "", "", set(), 0)
                )
                undo.enter_context(state.ledger.without([occupant for _, occupant in group.seats()]))
        return tuple(found)

    def gain(self, group: Group, successor: Group) -> Relocation | None:
        """The move from one to the other, if it is one."""
        landed = successor.decision or build_decision(self._state, successor, self._now)
        if group.decision is None or landed.reason != "Planned":
            return None
        evens = False
        for tilt in self._tilts(group):
            source = next(map(tilt.number, tilt.homes), None)
            target = next(map(tilt.number, current_domains(self._state, successor, tilt.policy.key)), None)
            if source is None or target is None:
                return None
            # Without either of the two.
            others = tilt.total.copy()
            others[target] -= 1
            if others[target] > others[source]:
                return None
            lowest = min(others[tilt.counted], default=others[target])
            evens |= others[target] < others[source] and others[source] + 1 - lowest > tilt.policy.max_skew
        if not evens and not _is_split(group):
            return None
        return Relocation(
            group.request.name, "Skewed" if evens else "Split", group.decision.domains, landed.domains
        )

    def _next(self, groups: Sequence[Group], undo: ExitStack) -> tuple[Group, Relocation] | None:
        """The stand-in of the move that it returns stays until `undo` ends."""
        for group in islice(self._candidates(groups), _REHEARSALS_PER_MOVE):
            with ExitStack() as trial:
                request = _stand_in(group.request)
                trial.callback(self._release, request.uid, self._now)
                successor = self._register(request, self._now)
                schedule(self._state, successor, self._now)
                if move := self.gain(group, successor):
                    undo.push(trial.pop_all())
                    return group, move
        return None

    def _candidates(self, groups: Sequence[Group]) -> Iterator[Group]:
        """One for each kind of place, those of the fullest domains first, and split ones among equals."""
        kinds: dict[object, tuple[tuple[float, bool], Group]] = {}
        for group in groups:
            homes = [current_domains(self._state, group, each.key)[:1] for each in group.request.spread]
            split = _is_split(group)
            if (kind := (split, *map(tuple, homes))) not in kinds:
                excess = sum(map(_excess, self._tilts(group)))
                kinds[kind] = (excess, split), group
        ranked = sorted(kinds.values(), key=lambda each: each[0], reverse=True)
        return (group for rank, group in ranked if any(rank))

    def _tilts(self, group: Group) -> list[GroupSkew]:
        state = self._state
        return [
            GroupSkew(state, group, each, current_domains(state, group, each.key))
            for each in group.request.spread
        ]


def _is_split(group: Group) -> bool:
    return group.decision is not None and group.decision.reason == "Split"


def _excess(tilt: GroupSkew) -> float:
    """How far the group's domain is beyond `maxSkew`."""
    if not tilt.exceeded() or (home := tilt.number(tilt.homes[0])) is None:
        return 0
    return float(tilt.total[home] + 1 - tilt.total[tilt.counted].min() - tilt.policy.max_skew)


def _alias(name: str, part: str) -> str:
    """No real name or UID has a slash."""
    return f"{name}/{part}"


def _stand_in(request: GroupRequest) -> GroupRequest:
    """What the group's successor would ask. It holds, because pods that are delegated repair nothing."""
    name = _alias(request.name, "successor")
    roles = {
        role: replace(demand, labels=demand.labels | {keys.ROLESET_NAME: name})
        for role, demand in request.roles.items()
    }
    wanted = []
    for role, demand in roles.items():
        for number in range(demand.pods):
            replica = _alias(name, f"{role}/{number // demand.size}")
            labels = demand.labels | ({keys.PODSET_NAME: replica} if demand.size > 1 else {})
            wanted.append(PendingPod(_alias(replica, str(number)), role, demand.shape, labels, replica))
    return replace(
        request,
        uid=_alias(request.uid, "successor"),
        name=name,
        hold=True,
        roles=roles,
        wanted=tuple(wanted),
        has_been_ready=False,
        waiting=(),
        succeeds=request.name,
    )
