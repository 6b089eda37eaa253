"""What shards and the placement actor say to each other.

A request is a group's whole present wish, not a command. It replaces the one before, so repeating
it is harmless, and sending every request again rebuilds a restarted placement actor.
"""

from msgspec import Struct

from reconciler.api.pins import Pin, PinMode, PlacedReason, Scope
from reconciler.placement.shape import Shape


class Colocation(Struct, frozen=True):
    scope: Scope
    key: str
    required: bool


class RoleDemand(Struct, frozen=True):
    """A role at its desired size, whether or not its pods exist."""

    pods: int
    shape: Shape
    labels: dict[str, str]


class Wanted(Struct, frozen=True):
    """A pod that the shard will create as soon as it has a pin."""

    name: str
    role: str
    shape: Shape
    labels: dict[str, str]
    # The pod's own name, or its PodSet's. A replica is placed whole or not at all.
    replica: str
    # Beyond the role's desired size, so it never takes room from a pod that is not.
    surge: bool = False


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
    wanted: tuple[Wanted, ...] = ()
    # How many groups like this one the service wants. Only service-wide scopes read it.
    service_replicas: int = 1
    has_been_ready: bool = False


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
