"""The annotation by which a RoleSet asks to be moved. It is all that `stormray move` writes."""

from reconciler.api import keys
from reconciler.api.disruption import encoded
from reconciler.api.errors import one_line
from reconciler.kube.client import Client
from reconciler.kube.errors import KubeError, NotFound, is_transient
from reconciler.kube.events import timestamp
from reconciler.kube.resources import ROLESETS
from stormray.move.selection import Target


async def request(client: Client, target: Target) -> None:
    """Asks for the move, unless the same request stands. A refusal concerns this group alone."""
    move, stored = target.move, target.roleset.annotations.get(keys.MOVE_REQUESTED)
    value = encoded(target.avoids) if target.avoids else stored or timestamp()
    try:
        if value != stored:
            await _annotate(client, target, value)
    except NotFound:
        move.state, move.message = "Gone", "it has been deleted"
    except KubeError as error:
        if is_transient(error):
            move.state, move.requested = "Requested", True
            move.message = "the API server did not say whether it stored this"
            raise
        move.state, move.message = "Staying", one_line(error)
    else:
        move.state, move.requested = "Requested", True


async def cancel(client: Client, target: Target, dry_run: bool) -> None:
    move = target.move
    if not move.requested:
        move.state, move.message = "Unrequested", ""
    elif dry_run:
        move.state, move.message = "WouldCancel", ""
    else:
        try:
            await _annotate(client, target, None)
        except NotFound:
            move.state, move.message = "Gone", "it has been deleted"
        else:
            move.state, move.message = (
                "Cancelled",
                "if a successor serves already, the move is still finished",
            )
        move.requested = False


async def _annotate(client: Client, target: Target, value: str | None) -> None:
    roleset = target.roleset
    patch = {"metadata": {"uid": roleset.uid, "annotations": {keys.MOVE_REQUESTED: value}}}
    await client.patch(ROLESETS, roleset.namespace, roleset.name, patch)
