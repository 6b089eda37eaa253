"""Replacing a RoleSet whose domain can no longer hold it, successor first and one at a time."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from reconciler.api import keys
from reconciler.api.views import Document
from reconciler.plan.conditions import Reason
from reconciler.plan.roleset.status_summary import summary_of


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
