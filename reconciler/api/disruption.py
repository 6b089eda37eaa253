"""What a StormService's shard and the placement actor say to each other about moves and preemptions.

Placement chooses, because it sees every service. Only the service's own shard creates or deletes a RoleSet.
"""

from typing import Literal

import msgspec
from msgspec import Struct

from reconciler.api.pods.requests import Amounts
from reconciler.api.pods.scheduling_rules import NodeTerm

# To make room for a waiting group, to leave a node that is being drained, or because a user asked.
MoveReason = Literal["Defragment", "Drain", "Requested"]
_WITH_VALUES = ("In", "NotIn", "Gt", "Lt")


class MoveOrder(Struct, frozen=True, omit_defaults=True):
    """A healthy RoleSet that is to be replaced elsewhere, successor first, and for whom."""

    roleset: str
    reason: MoveReason
    # The waiting group as `namespace/name`, or the names of the nodes that are being drained.
    cause: str = ""
    # The nodes that the successor must keep off, if a user named them.
    avoids: NodeTerm | None = None

    @property
    def why(self) -> str:
        """Completes "it is moved"."""
        if self.reason == "Defragment":
            return f"to make room for RoleSet {self.cause}"
        return f"because node {self.cause} is being drained" if self.reason == "Drain" else "on request"


class MoveUnderWay(Struct, frozen=True):
    """A move whose successor exists."""

    order: MoveOrder
    successor: str


class Preemption(Struct, frozen=True):
    """A RoleSet that is to be deleted whole, and the waiting group, as `namespace/name`, for which it is."""

    roleset: str
    preemptor: str

    @property
    def why(self) -> str:
        return f"preempted for RoleSet {self.preemptor}, which has a higher priority"


class ServiceRequest(Struct, frozen=True, omit_defaults=True):
    """What placement must know of a StormService. Like a group's request, it replaces the one before."""

    uid: str
    namespace: str
    name: str
    # Whether placement places its groups.
    planned: bool = True
    movable: bool = False
    # Whether none of its RoleSets may be deleted for now.
    frozen: bool = False
    # Why no move may begin, such as a pause or a rollout. Empty if one may.
    halted: str = ""
    # Whether it has no place under its ceiling for a successor just now.
    at_ceiling: bool = False
    # How many more of its groups its disruption budgets let go. Negative if too many are down. None without.
    spare: int | None = None
    # Its RoleSets that are not Ready, if any might be moved.
    unready: tuple[str, ...] = ()
    # The RoleSets that a user has asked to move, each with the nodes to leave. None stands for its own.
    requested: tuple[tuple[str, NodeTerm | None], ...] = ()
    moving: MoveUnderWay | None = None
    # The seconds that a successor may take to become Ready.
    patience: int = 3600
    # The RoleSets that a rollout replaces, and how many of their replacements have no place yet.
    outgoing: tuple[str, ...] = ()
    incoming: int = 0
    # While it has more to replace: how many ready groups it must leave.
    floor: int | None = None
    # Whether one of those RoleSets is going or gone, and its replacement has no place yet.
    vacant: bool = False
    # While one is going: what all the pods of its replacement request together.
    demand: Amounts = ()
    # Its RoleSets that a move has replaced, and that are terminating.
    deleted: tuple[str, ...] = ()
    # Whether one of its RoleSets drains because it was preempted.
    preempted: bool = False
    # Beside `demand`: by ResourceClaimTemplate, how many claims those pods make.
    claims: Amounts = ()


class ServiceDecision(Struct, frozen=True):
    """The answer to a `ServiceRequest`. Placement withdraws it as soon as it no longer holds."""

    move: MoveOrder | None = None
    # Why the move that is under way should be given up. Empty if it should not.
    called_off: str = ""
    preempt: tuple[Preemption, ...] = ()
    # Why a group that should leave its nodes cannot yet. Empty if there is none.
    waiting: str = ""
    # Whether its rollout must delete nothing yet, because delegated pods would get the capacity.
    holds_rollout: bool = False
    # Whether a preemption that is missing from `preempt` may yet be ordered again, so that its drain goes on.
    unsure: bool = False


def encoded(value: MoveOrder | NodeTerm) -> str:
    """The value of the annotation that stores it."""
    return msgspec.json.encode(value).decode()


def order_in(annotation: str) -> MoveOrder | None:
    """The move that a successor's annotation records. Users can write anything there."""
    try:
        return msgspec.json.decode(annotation, type=MoveOrder)
    except msgspec.DecodeError:
        return None


def nodes_in(annotation: str) -> NodeTerm | None:
    """The nodes that a request to move names. Any value but a NodeSelectorTerm means the group's own."""
    try:
        term = msgspec.json.decode(annotation, type=NodeTerm)
    except msgspec.DecodeError:
        return None
    requirements = term.match_expressions + term.match_fields
    valid = all(
        each.operator in ("Exists", "DoesNotExist") or (each.operator in _WITH_VALUES and each.values)
        for each in requirements
    )
    return term if requirements and valid else None
