"""What the engine remembers about a group. All of it can be rebuilt from pods and requests."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NoReturn

from msgspec import Struct, field

from reconciler.api import keys
from reconciler.api.cluster_views import ClusterPod
from reconciler.api.pins import Pin
from reconciler.api.placement import Decision, GroupRequest, PendingPod
from reconciler.placement.cluster.allocations import Allocation
from reconciler.placement.cluster.cache import ClusterCache
from reconciler.placement.cluster.timeouts import Timing

# A namespace and a name.
Key = tuple[str, str]


# A group of more pods than this is too costly to go through at each event.
LARGE = 256


class _Nothing(dict[Any, Any]):
    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise TypeError("the shared empty dict cannot be filled")


# Most groups are at rest, and empty dicts of their own would be much of their memory.
NOTHING = _Nothing()


class TrackedPod(Struct, eq=False, gc=False):
    """A pod that exists, and what we have noticed about it."""

    tenant: ClusterPod
    # Its place in the order in which pods were first seen.
    arrival: int
    # Since when it has been terminating, or else has waited for a node. Zero if neither.
    since: float
    occupant: Allocation | None = None
    misfit_since: float | None = None
    # Why it must be deleted, if it must.
    stale: str = ""

    @property
    def role(self) -> str:
        return self.tenant.labels.get(keys.ROLE_NAME, "")

    @property
    def staying(self) -> bool:
        return not (self.tenant.extras.terminating or self.tenant.extras.finished or self.stale)


class Reservation(Struct, eq=False, gc=False):
    pod: PendingPod
    pin: Pin
    # None for a pod that is left to the scheduler.
    occupant: Allocation | None
    expires: float


class ReservedCapacity(Struct, eq=False, gc=False):
    """Room kept, by role, for pods that nobody has asked for yet."""

    places: dict[str, list[Allocation]] = NOTHING
    expires: float = 0.0

    def __len__(self) -> int:
        return sum(map(len, self.places.values())) if self.places else 0

    def keep(self, role: str, occupant: Allocation) -> None:
        self.places = self.places or {}
        self.places.setdefault(role, []).append(occupant)

    def trim(self, ledger: ClusterCache, limits: dict[str, int]) -> None:
        """Gives back the newest places of each role that has more than its limit."""
        for role, places in self.places.items():
            while len(places) > max(0, limits.get(role, 0)):
                ledger.give_back(places.pop())
        if not self:
            self.places = NOTHING


class Failures(Struct, eq=False, gc=False):
    """Failed pods and stale pins. Those of pods that were created together count once."""

    count: int = 0
    latest: float = 0.0
    retry_at: float = 0.0
    # By node: until when it is ruled out.
    avoid: dict[str, float] = {}
    # Pods up to this arrival existed when the last failure was counted.
    counted: int = -1

    def record(self, resident: TrackedPod, node: str, arrivals: int, now: float, timing: Timing) -> None:
        if node:
            self.avoid[node] = now + timing.avoid
        self.latest = now
        if resident.arrival > self.counted:
            self.count, self.counted = self.count + 1, arrivals
            if self.count > 1:
                self.retry_at = now + min(timing.backoff * 2 ** min(self.count - 2, 32), timing.max_backoff)


# Shared by the groups that have had none.
NO_FAILURES = Failures()


class Group(Struct, eq=False, gc=False):
    request: GroupRequest
    # Its pods, by name. The roster keeps this up to date.
    residents: dict[str, TrackedPod]
    # When it first asked. Among equals, the group that has waited longest goes first.
    since: float
    # The wanted pods that have not been seen, by name.
    pending: dict[str, PendingPod] = NOTHING
    reservations: dict[str, Reservation] = NOTHING
    # Reservations that the shard has stopped asking for, most likely because it has seen their pods.
    unseen: dict[str, Reservation] = NOTHING
    # Since when it has wanted replacements for pods that we still see running.
    ahead_since: float | None = None
    spares: ReservedCapacity = field(default_factory=ReservedCapacity)
    failures: Failures = field(default_factory=lambda: NO_FAILURES)
    # Something has happened that may have spoilt its pins.
    suspect: bool = True
    # Its shard must confirm what it wants.
    outdated: bool = False
    # Why some pending pods have no pin, unless it is for lack of room.
    waits_for: str = ""
    # Why pods that found no room are held although they should be delegated.
    not_delegated: str = ""
    # When to see again whether it is still beyond a spread's limit.
    skew_check: float | None = None
    # The last explanation of missing room: what it was about, its text, and when it was written.
    shortage: tuple[object, str, float] | None = None
    decision: Decision | None = None
    alarm: float | None = None

    @property
    def key(self) -> Key:
        return self.request.namespace, self.request.name

    @property
    def blocked(self) -> bool:
        return len(self.reservations) < len(self.pending)

    @property
    def unmanaged(self) -> bool:
        """Whether it leaves everything to the scheduler."""
        return self.request.pin == "None" and not self.request.hold

    @property
    def calm(self) -> bool:
        """Whether its decision stands for as long as its pods go where they were planned."""
        decision = self.decision
        return (
            decision is not None
            and decision.reason == "Planned"
            and not (self.suspect or self.failures.count or self.spares.places)
            and self.ahead_since is self.skew_check is None
        )

    def rest(self) -> None:
        """Gives up its empty dicts. Only a new request can fill them again."""
        if not (self.pending or self.reservations or self.unseen):
            self.pending = self.reservations = self.unseen = NOTHING

    def staying(self) -> Iterator[TrackedPod]:
        return (resident for resident in self.residents.values() if resident.staying)

    def floating(self) -> list[TrackedPod]:
        """Its pods that wait for the scheduler with no node planned for them."""
        residents = self.residents.values()
        return [
            each
            for each in residents
            if not each.tenant.node and each.staying and each.tenant.pin not in PINNED
        ]

    def leaving(self, now: float, timing: Timing) -> list[TrackedPod]:
        """Its terminating pods that hold room and can still be expected to go."""
        return [
            each
            for each in self.residents.values()
            if each.tenant.terminating and each.occupant and now < each.since + timing.terminating
        ]

    def promises(self) -> Iterator[Reservation]:
        return chain(self.reservations.values(), self.unseen.values())

    def pins(self) -> dict[str, Pin]:
        """The pins that may be used now: none of a replica, or of a new group, that lacks one."""
        if self.pending.keys() <= self.reservations.keys():
            return {name: each.pin for name, each in self.reservations.items()}
        lacking = [pod for name, pod in self.pending.items() if name not in self.reservations]
        if not self.request.has_been_ready and not all(pod.surge for pod in lacking):
            return {}
        partial = {pod.replica for pod in lacking}
        return {name: each.pin for name, each in self.reservations.items() if each.pod.replica not in partial}

    def headcount(self) -> dict[str, int]:
        """By role, the pods that exist or are about to. Wanted surge pods are left out."""
        counts: dict[str, int] = {}
        for pod in chain(self.pending.values(), [each.pod for each in self.unseen.values()]):
            if not pod.surge:
                counts[pod.role] = counts.get(pod.role, 0) + 1
        for resident in self.residents.values():
            if resident.staying:
                counts[resident.role] = counts.get(resident.role, 0) + 1
        return counts

    def seats(self) -> Iterator[tuple[str, Allocation]]:
        """The role and place of every pod that has room and is meant to keep it."""
        for resident in self.residents.values():
            if resident.occupant and resident.staying:
                yield resident.role, resident.occupant
        for reservation in self.promises():
            if reservation.occupant:
                yield reservation.pod.role, reservation.occupant

    def unseated(self) -> dict[str, int]:
        """By role, how many of the desired pods have no room."""
        missing = {name: role.pods for name, role in self.request.roles.items()}
        for role, _ in self.seats():
            if role in missing:
                missing[role] -= 1
        return missing

    def cancel(self, ledger: ClusterCache, names: Iterable[str]) -> None:
        for name in list(names):
            if (reservation := self.take(name)) and reservation.occupant:
                ledger.give_back(reservation.occupant)

    def take(self, name: str) -> Reservation | None:
        """Ends a reservation and leaves its room in the ledger."""
        return self.reservations.pop(name, None) or self.unseen.pop(name, None)


# The pins for which we planned a node.
PINNED = ("Node", "Domain")
