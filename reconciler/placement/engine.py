"""The placement engine: watches in, requests in, decisions out.

It reads no clock and does no I/O, and it is the only keeper of reservations, so two shards are
never promised the same room. When room appears, `tick` reserves it for the waiting groups in their
order and only then wakes them, so the outcome does not depend on which shard answers first.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from sys import intern
from typing import get_args

from msgspec.structs import replace

from reconciler.api.cluster_views import ClusterPod, ClusterView, Node
from reconciler.api.pins import PlacedReason
from reconciler.api.placement import (
    Decision,
    Explanation,
    GroupRequest,
    RebalanceRequest,
    Relocation,
    ScaleInRequest,
)
from reconciler.placement.cluster.timeouts import Timing
from reconciler.placement.cluster.topology import EVERY
from reconciler.placement.cycle.requests import accept
from reconciler.placement.cycle.scheduler import Scheduler
from reconciler.placement.diagnostics.explain import explanation
from reconciler.placement.disruption.rebalance import Rebalancer
from reconciler.placement.disruption.scale_in import choose
from reconciler.placement.groups.events import observe_pod
from reconciler.placement.groups.group import Group
from reconciler.placement.groups.location import note_node
from reconciler.placement.groups.pending_deletions import PendingDeletion
from reconciler.placement.groups.state import ServiceState, State

__all__ = ["Engine", "Stats", "Timing"]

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
        self._state = State(timing)
        self._clerk = Scheduler(self._state, on_fault)
        self._by_uid: dict[str, Group] = {}

    def observe(self, old: ClusterView | None, new: ClusterView | None, now: float) -> None:
        """Takes in one change of a watched object."""
        state, view = self._state, new or old
        if isinstance(view, ClusterPod):
            observe_pod(state, old if isinstance(old, ClusterPod) else None, view if new else None, now)
        elif isinstance(view, Node):
            known = state.ledger.table.get(view.name)
            if not (new and known and replace(view, version=known.version) == known):
                state.ledger.set_node(view.name, view if new else None)
                state.suspect_groups_on(view.name)
                note_node(state, view.name, view if new else None)
        elif view is not None:
            state.catalog.put(view, present=new is not None)
            state.ledger.room_appeared = True

    def decide(self, requests: Sequence[GroupRequest], now: float) -> dict[str, Decision]:
        """Answers requests that arrived together, by UID. Of two for one group, the later counts."""
        self._clerk.recovery.begin(now)
        self._begin_call(now)
        asked = {request.uid: self._register(request, now) for request in requests}
        current = [group for uid, group in asked.items() if self._by_uid.get(uid) is group]
        self._clerk.serve(current, now)
        self._clerk.woken.difference_update(asked)
        return {uid: group.decision or _SUPERSEDED for uid, group in asked.items()}

    def cull(self, cull: ScaleInRequest, now: float) -> tuple[str, ...] | None:
        """The names that should go. None, only just after a start, means "ask again shortly"."""
        self._clerk.recovery.begin(now)
        names = [cull.name] if cull.kind == "Pod" else [n for each in cull.choices for n in each.candidates]
        unheard = any((cull.namespace, name) not in self._state.groups for name in names)
        if unheard and now < self._clerk.recovery.ends:
            return None
        self._begin_call(now)
        return choose(self._state, cull, now)

    def survey(self, survey: RebalanceRequest, now: float, most: int = 1) -> tuple[Relocation, ...] | None:
        """The next moves that would repair a service. None, while some group has not asked, is "not yet".

        It reserves nothing. For `most` above 1 the moves are those of a cluster that holds still.
        """
        self._clerk.recovery.begin(now)
        groups = [self._state.groups.get((survey.namespace, name)) for name in survey.groups]
        known = [group for group in groups if group and group.decision]
        if self._clerk.recovery.holds_back(now) or len(known) < len(groups):
            return None
        self._begin_call(now)
        scout = Rebalancer(self._state, self._register, self.release, now)
        if survey.move:
            move = scout.gain(*(self._state.groups[survey.namespace, name] for name in survey.move))
            return (move,) if move else ()
        return scout.moves(known, most)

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
        self._clerk.forget(group)
        service = state.services[key := (group.request.namespace, group.request.service)]
        del service.names[group.request.name]
        state.unsettle(*key, group.request.name)
        if service.rolls or group.request.spreads:
            # Its pods are about to be deleted, and its successor must not count them.
            names = {group.request.name}
            state.condemn(uid, PendingDeletion(key[0], "RoleSet", key[1], names, now + state.timing.victim))
        if not service.names:
            state.services.pop(key).spares.trim(state.ledger, {})
        del state.groups[group.key]
        state.recount_group(*group.key)
        if not group.residents:
            del state.members[group.key]

    def tick(self, now: float) -> set[str]:
        """The groups whose decision has changed since their shard last heard."""
        self._begin_call(now)
        return self._clerk.tick(self._by_uid, now)

    @property
    def state(self) -> State:
        """For readers that change nothing."""
        return self._state

    @property
    def promised(self) -> int:
        """How many pods are on their way to the node that they have a pin for."""
        return self._state.ledger.promised - self._clerk.parked

    def stats(self) -> Stats:
        table = self._state.ledger.table
        return Stats(
            groups={reason: self._clerk.reasons[reason] for reason in get_args(PlacedReason)},
            reservations=sum(
                each.occupant is not None for group in self._clerk.promising for each in group.promises()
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
            state.services.setdefault((key[0], intern(request.service)), ServiceState()).names[key[1]] = None
            if key not in self._clerk.recovery.awaited:
                # It is back after a release, or it has taken the name of one that has gone.
                state.victims.forget("RoleSet", *key)
            state.recount_group(*key)
            for resident in group.residents.values():
                if resident.tenant.failed and not resident.tenant.terminating:
                    state.record_failure(group, resident, resident.tenant.node, now)
            self._clerk.recovery.heard_from(key)
        self._clerk.guarded(lambda state, group, now: accept(state, group, request, now), group, now)
        return group

    def _begin_call(self, now: float) -> None:
        self._clerk.faulty.clear()
        self._state.ledger.census.trim()
        for sentence in self._state.victims.expire(now):
            self._state.recount(sentence)
