"""What shards and the placement actor say to each other.

A request is a group's whole present wish, not a command. It replaces the one before, so repeating
it is harmless, and sending every request again rebuilds a restarted placement actor.
"""

from typing import Literal

from msgspec import Struct

from reconciler.api.pins import Pin, PinMode, PlacedReason, Scope
from reconciler.api.pods.shape import Shape

# One call solves groups until they come to this many pods. It does not yield, and a Lease must be renewed.
BATCH_PODS = 1000


class Colocation(Struct, frozen=True):
    scope: Scope
    key: str
    required: bool


class Nesting(Struct, frozen=True):
    """Each replica of a role in one domain of `key`, inside its group's domain."""

    key: str
    required: bool


class Spread(Struct, frozen=True):
    """A service's whole groups over the domains of `key`."""

    key: str
    max_skew: int = 1
    required: bool = False
    # Empty means those with usable nodes.
    domains: tuple[str, ...] = ()


class RoleDemand(Struct, frozen=True):
    """A role at its desired size, whether or not its pods exist."""

    pods: int
    shape: Shape
    labels: dict[str, str]
    # Pods in each replica.
    size: int = 1
    nesting: Nesting | None = None


class PendingPod(Struct, frozen=True):
    """A pod that the shard will create as soon as it has a pin."""

    name: str
    role: str
    shape: Shape
    labels: dict[str, str]
    # The pod's own name, or its PodSet's. A replica is placed whole or not at all.
    replica: str
    # Beyond the role's desired size, so it never takes room from a pod that is not.
    surge: bool = False
    # Its replica's index. Indexed roles scale in from the highest, so every prefix should be even.
    index: int | None = None


class GroupRequest(Struct, frozen=True):
    """One RoleSet. Its pods are those in `namespace` whose `roleset-name` label is `name`."""

    uid: str
    namespace: str
    name: str
    # The `storm-service-name` label. Empty for a RoleSet that is its own service.
    service: str
    colocation: Colocation | None
    pin: PinMode
    hold: bool
    roles: dict[str, RoleDemand]
    wanted: tuple[PendingPod, ...] = ()
    # How many groups like this one the service wants. Only service-wide scopes read it.
    service_replicas: int = 1
    has_been_ready: bool = False
    spread: tuple[Spread, ...] = ()
    # Groups of one service that differ in this are replacing each other in a rollout.
    cohort: str = ""
    # Roles whose wanted pods will not be created yet. Their reservations last for as long as that takes.
    waiting: tuple[str, ...] = ()
    # The sibling that goes once this group is ready, and so does not count against it in a spread.
    succeeds: str = ""
    # By role, how many more pods it lacks. They are like those in `wanted`, and are named once those exist.
    unnamed: dict[str, int] = {}

    @property
    def missing(self) -> int:
        """How many pods it asks for, which is what solving it costs."""
        return len(self.wanted) + sum(self.unnamed.values())

    def nesting(self, role: str) -> Nesting | None:
        return self.roles[role].nesting if role in self.roles else None

    @property
    def spreads(self) -> bool:
        """Whether where it may go depends on how many others are where."""
        return bool(self.spread or [role for role in self.roles.values() if role.shape.spread])


class Candidates(Struct, frozen=True):
    """`count` of the candidates must go. They are alike in revision and readiness, newest first."""

    count: int
    candidates: tuple[str, ...]


class ScaleInRequest(Struct, frozen=True):
    """Which pods of a RoleSet, or which RoleSets of a service, should go so that spread holds?

    Like a request, it replaces its owner's previous one.
    """

    # The owner's.
    uid: str
    namespace: str
    name: str
    kind: Literal["Pod", "RoleSet"]
    choices: tuple[Candidates, ...]
    # What goes in the same step, whatever is chosen.
    doomed: tuple[str, ...] = ()


class RebalanceRequest(Struct, frozen=True):
    """Which RoleSet of a service would be better off elsewhere? Or, with a `move`: is that one a gain?"""

    # The service's.
    uid: str
    namespace: str
    name: str
    # All its RoleSets, in the order in which they should be considered.
    groups: tuple[str, ...]
    # A RoleSet and its successor.
    move: tuple[str, str] | None = None
    # Tells the question from an earlier one that reads the same.
    serial: int = 0


class Relocation(Struct, frozen=True):
    roleset: str
    # What it repairs.
    reason: Literal["Skewed", "Split"]
    # By topology key.
    origin: dict[str, list[str]]
    target: dict[str, list[str]]


class StalePod(Struct, frozen=True):
    """A pod that is not Ready and must be deleted, to be asked for again."""

    name: str
    uid: str
    why: str


class Decision(Struct, frozen=True):
    reason: PlacedReason
    # The `Placed` condition's status: False while pods are held, or delegated and not yet bound.
    placed: bool
    message: str
    # By pod name. A wanted pod that is missing here waits.
    pins: dict[str, Pin] = {}
    # The domains in use, sorted, by topology key.
    domains: dict[str, list[str]] = {}
    stale: tuple[StalePod, ...] = ()
    # For a group that is not placed: the nodes being drained in the domain that it is required to stay in.
    drained: tuple[str, ...] = ()


class NearestDomain(Struct, frozen=True):
    """One domain that a group might use."""

    key: str
    domain: str
    # Why the group cannot go there. Empty if it can.
    obstacle: str = ""


class Explanation(Struct, frozen=True):
    # Why the group is where it is, or what it lacks, one clause each.
    reasons: tuple[str, ...]
    # The domains that come nearest to holding it, best first.
    nearest: tuple[NearestDomain, ...]
