"""What the engine remembers about a group. All of it can be rebuilt from pods and requests."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

from reconciler.api import keys
from reconciler.api.cluster_views import Tenant
from reconciler.api.pins import Pin
from reconciler.placement.census import Occupant
from reconciler.placement.ledger import Ledger
from reconciler.placement.messages import Decision, GroupRequest, Wanted
from reconciler.placement.timing import Timing

# A namespace and a name.
Key = tuple[str, str]


@dataclass(slots=True, eq=False)
class Resident:
    """A pod that exists, and what we have noticed about it."""

    tenant: Tenant
    # Its place in the order in which pods were first seen, and the time.
    arrival: int
    since: float
    occupant: Occupant | None = None
    leaving_since: float = 0.0
    misfit_since: float | None = None
    # Why it must be deleted, if it must.
    stale: str = ""

    @property
    def role(self) -> str:
        return self.tenant.labels.get(keys.ROLE_NAME, "")

    @property
    def staying(self) -> bool:
        return not (self.tenant.terminating or self.tenant.finished or self.stale)


@dataclass(slots=True, eq=False)
class Reservation:
    pod: Wanted
    pin: Pin
    # None for a pod that is left to the scheduler.
    occupant: Occupant | None
    expires: float


@dataclass(slots=True, eq=False)
class Spares:
    """Room kept, by role, for pods that nobody has asked for yet."""

    places: dict[str, list[Occupant]] = field(default_factory=dict)
    expires: float = 0.0

    def __len__(self) -> int:
        return sum(map(len, self.places.values()))

    def keep(self, role: str, occupant: Occupant) -> None:
        self.places.setdefault(role, []).append(occupant)

    def trim(self, ledger: Ledger, limits: dict[str, int]) -> None:
        """Gives back the newest places of each role that has more than its limit."""
        for role, places in self.places.items():
            while len(places) > max(0, limits.get(role, 0)):
                ledger.give_back(places.pop())


@dataclass(slots=True, eq=False)
class Failures:
    """Failed pods and stale pins. Those of pods that were created together count once."""

    count: int = 0
    latest: float = 0.0
    retry_at: float = 0.0
    # By node: until when it is ruled out.
    avoid: dict[str, float] = field(default_factory=dict)
    # Pods up to this arrival existed when the last failure was counted.
    counted: int = -1

    def record(self, resident: Resident, node: str, arrivals: int, now: float, timing: Timing) -> None:
        if node:
            self.avoid[node] = now + timing.avoid
        self.latest = now
        if resident.arrival > self.counted:
            self.count, self.counted = self.count + 1, arrivals
            if self.count > 1:
                self.retry_at = now + min(timing.backoff * 2 ** min(self.count - 2, 32), timing.max_backoff)


@dataclass(slots=True, eq=False)
class Group:
    request: GroupRequest
    # Its pods, by name. The roster keeps this up to date.
    residents: dict[str, Resident]
    # When it first asked. Among equals, the group that has waited longest goes first.
    since: float
    # The wanted pods that have not been seen, by name.
    pending: dict[str, Wanted] = field(default_factory=dict)
    reservations: dict[str, Reservation] = field(default_factory=dict)
    # Reservations that the shard has stopped asking for, most likely because it has seen their pods.
    unseen: dict[str, Reservation] = field(default_factory=dict)
    # Since when it has wanted replacements for pods that we still see running.
    ahead_since: float | None = None
    spares: Spares = field(default_factory=Spares)
    failures: Failures = field(default_factory=Failures)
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

    def staying(self) -> Iterator[Resident]:
        return (resident for resident in self.residents.values() if resident.staying)

    def floating(self) -> list[Resident]:
        """Its pods that wait for the scheduler with no node planned for them."""
        return [each for each in self.staying() if not each.tenant.node and each.tenant.pin not in PINNED]

    def leaving(self, now: float, timing: Timing) -> list[Resident]:
        """Its terminating pods that hold room and can still be expected to go."""
        return [
            each
            for each in self.residents.values()
            if each.tenant.terminating and each.occupant and now < each.leaving_since + timing.terminating
        ]

    def promises(self) -> Iterator[Reservation]:
        return chain(self.reservations.values(), self.unseen.values())

    def pins(self) -> dict[str, Pin]:
        """The pins that may be used now: none of a replica, or of a new group, that lacks one."""
        lacking = [pod for name, pod in self.pending.items() if name not in self.reservations]
        if not self.request.has_been_ready and not all(pod.surge for pod in lacking):
            return {}
        partial = {pod.replica for pod in lacking}
        return {name: each.pin for name, each in self.reservations.items() if each.pod.replica not in partial}

    def headcount(self) -> Counter[str]:
        """By role, the pods that exist or are about to. Wanted surge pods are left out."""
        coming = chain(self.pending.values(), (each.pod for each in self.unseen.values()))
        counts = Counter(pod.role for pod in coming if not pod.surge)
        for resident in self.staying():
            counts[resident.role] += 1
        return counts

    def seats(self) -> Iterator[tuple[str, Occupant]]:
        """The role and place of every pod that has room and is meant to keep it."""
        for resident in self.residents.values():
            if resident.occupant and resident.staying:
                yield resident.role, resident.occupant
        for reservation in self.promises():
            if reservation.occupant:
                yield reservation.pod.role, reservation.occupant

    def unseated(self) -> dict[str, int]:
        """By role, how many of the desired pods have no room."""
        seated = Counter(role for role, _ in self.seats())
        return {name: role.pods - seated[name] for name, role in self.request.roles.items()}

    def cancel(self, ledger: Ledger, names: Iterable[str]) -> None:
        for name in list(names):
            if (reservation := self.take(name)) and reservation.occupant:
                ledger.give_back(reservation.occupant)

    def take(self, name: str) -> Reservation | None:
        """Ends a reservation and leaves its room in the ledger."""
        return self.reservations.pop(name, None) or self.unseen.pop(name, None)


# The pins for which we planned a node.
PINNED = ("Node", "Domain")
