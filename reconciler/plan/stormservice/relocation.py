"""Replacing a RoleSet whose domain can no longer hold it, successor first and one at a time."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from reconciler.api import keys
from reconciler.api.views import Document
from reconciler.plan.conditions import Reason
from reconciler.plan.roleset.status_summary import summary_of
from reconciler.plan.rollout import Replica


@dataclass(frozen=True)
class Move:
    """A RoleSet that is being replaced elsewhere, and its successor once that exists.

    The RoleSet is left out of its service's count, which is what brings the successor.
    """

    roleset: Document
    successor: Document | None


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
        return old is not None and (len(live) > desired or summary_of(old.status).stranding == Reason.MOVING)

    return {each.name for each in successors if not replaces(each)}
