"""The one way to ask "what if": `with simulate(state, without=...) as simulation`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.placement import GroupRequest, PendingPod
from reconciler.placement.cluster.allocations import Allocation
from reconciler.placement.cluster.cache import Transaction
from reconciler.placement.groups.group import Group, Key
from reconciler.placement.groups.pending_deletions import PendingDeletion
from reconciler.placement.groups.requests import accept
from reconciler.placement.groups.reservations import ReservedCapacity
from reconciler.placement.groups.shortage import Nomination
from reconciler.placement.groups.state import State, Step


class Simulation:
    """Changes to the engine's state that end with their `simulate` block.

    The solver runs on the changed state as on the real one, so it answers as it really would.
    """

    def __init__(self, state: State, undo: ExitStack) -> None:
        self._state, self._undo = state, undo

    def delete(self, group: Group, now: float) -> None:
        """As if the group had been deleted and its pods had gone."""
        request = group.request
        deletion = PendingDeletion(request.namespace, "RoleSet", request.service, {request.name}, now)
        self.mark_for_deletion(request.uid, deletion)
        self._undo.enter_context(Transaction(self._state.cache, [each for _, each in group.allocations()]))

    def mark_for_deletion(self, uid: str, deletion: PendingDeletion) -> None:
        """As if the owner of this UID were deleting these. Spread omits them, but they keep capacity."""
        owner = simulated_name(uid, "deleted")
        self._state.mark_for_deletion(owner, deletion)
        self._undo.callback(self._state.mark_for_deletion, owner, None)

    def add(self, request: GroupRequest, schedule: Step, now: float) -> Group:
        """As if a new group had asked and been scheduled. Whatever it is given is taken back with it."""
        state = self._state
        group = state.add_group(request, now)
        self._undo.callback(state.remove_group, group)
        # It gets a copy of its service's reserved capacity, which an attempt may use up or add to.
        service, real = group.service, group.service.reserved
        service.reserved = ReservedCapacity(expires=real.expires)
        self._undo.callback(setattr, service, "reserved", real)
        lent = self._undo.enter_context(Transaction(state.cache))
        self._undo.callback(service.reserved.trim, state.cache, {})
        for role, allocations in real.by_role.items():
            for allocation in allocations:
                lent.apply(allocation, -1)
                state.cache.add(allocation)
                service.reserved.keep(role, allocation)
        accept(state, group, request, now)
        # What is kept for real successors is not its to use up.
        kept, state.successors = state.successors, {}
        try:
            schedule(state, group, now)
        finally:
            state.successors = kept
        state.invalidate(request.namespace, request.service, request.name)
        return group

    def take_over(self, inner: "Simulation") -> None:
        """Keeps the changes of a nested simulation for as long as this one lasts."""
        self._undo.push(inner._undo.pop_all())


@contextmanager
def simulate(state: State, without: Sequence[Allocation] = ()) -> Iterator[Simulation]:
    """The state without these allocations. Nothing that happens inside lasts, or raises an event."""
    with ExitStack() as outer:
        outer.callback(setattr, state.cache, "events", state.cache.take_events())
        outer.enter_context(Transaction(state.cache, without))
        yield Simulation(state, outer.enter_context(ExitStack()))


@contextmanager
def as_if_nominated(state: State, key: Key, nomination: Nomination) -> Iterator[None]:
    """The state with this nomination, in place of any that the group has."""
    real = state.nominations
    state.nominations = real | {key: nomination}
    try:
        yield
    finally:
        state.nominations = real


def simulated_name(name: str, part: str) -> str:
    """A name or UID for something simulated. No real one has a slash."""
    return f"{name}/{part}"


def successor_of(request: GroupRequest) -> GroupRequest:
    """What the group's successor would ask. It holds, because pods that are delegated repair nothing."""
    name = simulated_name(request.name, "successor")
    roles = {
        role: replace(demand, labels=demand.labels | {keys.ROLESET_NAME: name})
        for role, demand in request.roles.items()
    }
    wanted = []
    for role, demand in roles.items():
        for number in range(demand.pods):
            replica = simulated_name(name, f"{role}/{number // demand.size}")
            labels = demand.labels | ({keys.PODSET_NAME: replica} if demand.size > 1 else {})
            wanted.append(
                PendingPod(simulated_name(replica, str(number)), role, demand.shape, labels, replica)
            )
    return replace(
        request,
        uid=simulated_name(request.uid, "successor"),
        name=name,
        hold=True,
        roles=roles,
        wanted=tuple(wanted),
        has_been_ready=False,
        waiting=(),
        succeeds=request.name,
        unnamed={},
        abandoned=(),
        backing_off="",
        only_grows=False,
        stranded=False,
        nominated=None,
        avoids=None,
    )
