"""Moving a RoleSet by replacing it, successor first and one at a time.

It moves because its domain can no longer hold it, or, while it is healthy, because placement has ordered it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from reconciler.api import keys
from reconciler.api.disruption import MoveOrder, ServiceDecision, order_in
from reconciler.api.models.statuses import Condition
from reconciler.api.views import Document
from reconciler.plan.conditions import Reason, Type, condition
from reconciler.plan.roleset.status_summary import summary_of
from reconciler.plan.rollout import Replica


@dataclass(frozen=True)
class Move:
    """A RoleSet that is being replaced elsewhere, and its successor once that exists.

    The RoleSet is left out of its service's count, which is what brings the successor.
    """

    roleset: Document
    successor: Document | None
    # None unless it is the move of a healthy RoleSet.
    order: MoveOrder | None = None


def counted_rolesets(rolesets: Sequence[Document]) -> list[Document]:
    """The RoleSets without those that wait only on lost nodes, which may never finish terminating."""
    lost = Reason.AWAITING_LOST_NODES
    return [each for each in rolesets if not (each.terminating and summary_of(each.status).stranding == lost)]


def next_move(rolesets: Sequence[Document], exempt: Collection[str]) -> Move | None:
    """The move of a stranded RoleSet that is not `exempt`. One that is under way comes first."""
    moving = (each for each in rolesets if summary_of(each.status).stranding == Reason.MOVING)
    stranded = [each for each in moving if not each.terminating and each.name not in exempt]
    if not stranded:
        return None
    successors = successors_of(rolesets)
    first = min(stranded, key=lambda each: (each.name not in successors, each.name))
    return Move(first, successors.get(first.name))


def healthy_move(rolesets: Sequence[Document]) -> Move | None:
    """The move of a healthy RoleSet that is under way. It is on record only as its successor."""
    successors = [each for each in rolesets if keys.MOVE in each.annotations and not each.terminating]
    live = {each.name: each for each in rolesets if not each.terminating} if successors else {}
    for successor in sorted(successors, key=lambda each: each.name):
        old = live.get(successor.annotations.get(keys.SUCCEEDS, ""))
        order = order_in(successor.annotations[keys.MOVE])
        if old and order and order.roleset == old.name and old is not successor:
            return Move(old, successor, order)
    return None


def current_move(
    rolesets: Sequence[Document],
    order: MoveOrder | None,
    desired: int,
    ready: Collection[str],
    outgoing: Collection[str],
) -> Move | None:
    """The service's one move: that which is under way, else a repair, else that of placement's `order`.

    A stranded RoleSet whose pods are found `ready` stays. One that is `outgoing` in a rollout goes anyway.
    """
    repair, begun = next_move(rolesets, {*ready, *outgoing}), healthy_move(rolesets)
    if begun and begun.roleset.name not in outgoing and not (repair and repair.successor):
        return begun
    if repair or begun or order is None:
        return repair
    live = {each.name: each for each in rolesets if not each.terminating}
    old = live.get(order.roleset)
    # A scale-in comes first, and may well take this one.
    fit = (
        old is not None and summary_of(old.status).ready and old.name not in outgoing and len(live) <= desired
    )
    return Move(old, None, order) if old and fit else None


def moving_condition(rolesets: Sequence[Document], decision: ServiceDecision) -> Condition | None:
    """What a service says of the moves of its healthy RoleSets."""
    if (move := healthy_move(rolesets)) and move.order and move.successor:
        ready = summary_of(move.successor.status).ready
        until = "a freeze or its disruption budget lets it" if ready else f"{move.successor.name} is Ready"
        until = "it has drained" if keys.DRAIN_REQUEST in move.roleset.annotations else until
        message = f"moving {move.roleset.name} {move.order.why}; it goes once {until}"
        return condition(Type.MOVING, True, move.order.reason, message)
    return condition(Type.MOVING, False, Reason.WAITING, decision.waiting) if decision.waiting else None


def successors_of(rolesets: Sequence[Document]) -> dict[str | None, Document]:
    """The live successors, by the name of the RoleSet that each replaces."""
    return {each.annotations.get(keys.SUCCEEDS): each for each in rolesets if not each.terminating}


def superseded(move: Move, others: Sequence[Replica], desired: int) -> Document | None:
    """The RoleSet whose deletion ends the move, once that costs its service nothing. `others` do not move."""
    old, successor = move.roleset, move.successor
    if successor is None:
        # A scale-in has left it in surplus.
        return (
            old if sum(each.has_been_ready and not each.terminating for each in others) >= desired else None
        )
    summary = summary_of(successor.status)
    if summary.ready:
        return old
    # Both are stranded and a third would fit. The one that serves less makes way for it under the ceiling.
    return min(old, successor, key=_ready_replicas) if summary.stranding == Reason.MOVING else None


def _ready_replicas(roleset: Document) -> tuple[bool, int]:
    ready = [role.ready_replicas for role in summary_of(roleset.status).roles]
    return all(ready), sum(ready)


def succeeding_nothing(rolesets: Sequence[Document], desired: int) -> set[str]:
    """The successors that have yet to start and no longer replace anything. They are ordinary RoleSets."""
    successors = [each for each in rolesets if keys.SUCCEEDS in each.annotations]
    successors = [each for each in successors if not summary_of(each.status).has_been_ready]
    live = {each.name: each for each in rolesets if not each.terminating} if successors else {}

    def replaces(successor: Document) -> bool:
        old = live.get(successor.annotations[keys.SUCCEEDS])
        ordered = keys.MOVE in successor.annotations
        return old is not None and (
            ordered or len(live) > desired or summary_of(old.status).stranding == Reason.MOVING
        )

    return {each.name for each in successors if not replaces(each)}
