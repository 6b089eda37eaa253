"""The nominations and moves that RoleSets and StormServices record, and for whom they are made."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.text import noun
from reconciler.api.views import Document
from reconciler.plan.conditions import Type
from reconciler.plan.roleset.status_summary import StatusView, read_view, summary_of
from reconciler.plan.stormservice.relocation import healthy_move


class NominationStatus(msgspec.Struct, frozen=True):
    """The domain that is being cleared for a waiting group. The field names are the keys of its JSON."""

    # Both are empty for a group that may go anywhere.
    key: str
    domain: str
    reason: str
    message: str

    def __str__(self) -> str:
        where = f"{noun(self.key)} {self.domain} is" if self.key else "some nodes are"
        return f"{where} nominated for it ({self.reason}): {self.message}"


class MoveStatus(msgspec.Struct, frozen=True):
    """The move that a group is part of. The field names are the keys of its JSON."""

    state: Literal["Requested", "Moving"]
    roleset: str
    # Empty until the move begins.
    successor: str
    reason: str
    # The waiting group as `namespace/name`, or the nodes that are being drained.
    cause: str
    # As seen from the group that it is reported for.
    message: str


def nomination_of(roleset: Document) -> NominationStatus | None:
    if roleset.terminating or (found := summary_of(roleset.status).nominated) is None:
        return None
    return NominationStatus(found.place.key, found.place.domain, found.reason, found.message)


def moves_among(siblings: Sequence[Document]) -> dict[str, MoveStatus]:
    """By name, for those of one service's RoleSets that are asked to move, move, or are successors."""
    found = {
        each.name: MoveStatus("Requested", each.name, "", "Requested", "", "its move has been requested")
        for each in siblings
        if keys.MOVE_REQUESTED in each.annotations and not each.terminating
    }
    if (move := healthy_move(siblings)) and move.order and move.successor:
        old, new, order = move.roleset.name, move.successor.name, move.order
        messages = {
            old: f"it is moving {order.why}, and goes once {new} is Ready",
            new: f"it succeeds {old}, which is moving {order.why}",
        }
        for name, message in messages.items():
            found[name] = MoveStatus("Moving", old, new, order.reason, order.cause, message)
    return found


def why_move_waits(service: Json) -> str:
    """What the service says of a group that should leave its nodes and cannot yet. Empty if there is none."""
    moving = read_view(msgspec.json.encode(service.get("status") or {}), StatusView).get(Type.MOVING)
    return moving.message if moving.status == "False" else ""
