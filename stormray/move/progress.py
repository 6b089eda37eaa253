"""Following requested moves to their ends, by what RoleSets and their services record."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from reconciler.api import keys
from reconciler.api.errors import one_line
from reconciler.api.jsontypes import Json
from reconciler.api.models.parse import roleset_status
from reconciler.api.text import listed, located
from reconciler.api.views import Document, decode_document
from reconciler.kube.client import Client
from reconciler.kube.errors import Forbidden, KubeError, is_transient
from reconciler.kube.resources import EVENTS, ROLESETS, STORMSERVICES
from reconciler.plan.conditions import Type
from reconciler.plan.stormservice.relocation import healthy_move
from stormray.common.connection import ScopedClient, labelled, name_of, views
from stormray.move.report import UNDER_WAY, GroupMove
from stormray.move.selection import Selection, Target, nodes_by_group
from stormray.rollout.status import POLL_SECONDS
from stormray.status.disruptions import why_move_waits

# The controller writes its events a little after it acts.
_EVENT_SECONDS = 3.0
# It answers a request sooner than this, if it runs.
_ANSWER_SECONDS = 15.0


class Follower:
    """Keeps each target's `move` up to date, and shows it after each look."""

    def __init__(self, client: Client, targets: Sequence[Target], show: Callable[[GroupMove], None]) -> None:
        self._client, self._targets, self._show = client, targets, show
        # When the controller was last seen at work on these services.
        self._heard = time.monotonic()
        # By the UID of the group that moves, when its successor was created.
        self._since: dict[str, str] = {}

    async def follow(self) -> None:
        """Returns once every move has ended. An outage of the API server only delays it."""
        while True:
            started = time.monotonic()
            by_namespace = defaultdict(list)
            for target in (each for each in self._targets if each.move.state in UNDER_WAY):
                by_namespace[target.move.namespace].append(target)
            for namespace, targets in by_namespace.items():
                try:
                    await self._look(namespace, targets)
                except KubeError as error:
                    if not is_transient(error):
                        raise
                    for target in (each for each in targets if each.move.state in UNDER_WAY):
                        target.move.message = one_line(error)
                for target in targets:
                    self._show(target.move)
            if not any(each.move.state in UNDER_WAY for each in self._targets):
                return
            # A large fleet is listed less often.
            await asyncio.sleep(max(POLL_SECONDS, 4 * (time.monotonic() - started)))

    async def _look(self, namespace: str, targets: Sequence[Target]) -> None:
        first, *others = {each.move.service for each in targets}
        selector = labelled(keys.SERVICE_NAME, first) if first and not others else ""
        siblings = defaultdict(list)
        for roleset in await views(self._client, ROLESETS, decode_document, namespace, selector):
            siblings[roleset.owner_uid].append(roleset)
        services = {name_of(each): each for each in await self._client.list(STORMSERVICES, namespace)}
        for target in targets:
            await self._update(
                target, siblings[target.roleset.owner_uid], services.get(target.move.service, {})
            )

    async def _update(self, target: Target, siblings: Sequence[Document], service: Json) -> None:
        move, uid = target.move, target.roleset.uid
        old = next((each for each in siblings if each.uid == uid), None)
        heirs = (each for each in siblings if each.annotations.get(keys.SUCCEEDS) == move.name)
        successor = next((each for each in heirs if not each.terminating), None)
        move.requested = bool(old and not old.terminating and keys.MOVE_REQUESTED in old.annotations)
        status = roleset_status(successor.status if successor else b"{}")
        move.successor, move.domains = successor.name if successor else "", dict(status.placement)
        heir = move.successor + (f" in {located(move.domains)}" if move.domains else "")
        if why_move_waits(service) or healthy_move(siblings) or any(each.terminating for each in siblings):
            self._heard = time.monotonic()
        if old is None:
            move.state = "Moved" if successor else "Gone"
            move.message = f"{heir} replaces it" if successor else "it was deleted, and has no successor"
        elif old.terminating or target.move.state == "Terminating":
            move.state, move.message = "Terminating", "waiting for its pods to go"
        elif successor:
            self._since[uid] = successor.created
            placed = status.condition(Type.PLACED)
            move.state, move.message = "Moving", f"waiting for {heir} to be Ready"
            move.message += f": {placed.message}" if placed and placed.status == "False" else ""
        elif move.requested:
            move.state, move.message = "Requested", self._why_it_waits(move, siblings, service)
        else:
            move.state, move.message = "Abandoned", "its request was removed"
            if uid in self._since:
                move.message = await self._why_abandoned(move, self._since[uid]) or move.message

    def _why_it_waits(self, move: GroupMove, siblings: Sequence[Document], service: Json) -> str:
        if other := healthy_move(siblings):
            return f"its service moves one group at a time, now {other.roleset.name}"
        if said := why_move_waits(service):
            own = said.startswith(f"{move.name} is to move ")
            return (
                f"it waits, because {said.partition(', but ')[2] or said}"
                if own
                else f"behind another: {said}"
            )
        silent = time.monotonic() > self._heard + _ANSWER_SECONDS
        return "the controller has not answered; is it running?" if silent else ""

    async def _why_abandoned(self, move: GroupMove, since: str) -> str:
        """From the service's event. Empty if there is none that the user may read."""
        fields, prefix = (
            f"reason=MoveAbandoned,involvedObject.name={move.service}",
            f"{move.name} stays, because ",
        )
        try:
            async with asyncio.timeout(_EVENT_SECONDS):
                while True:
                    events = await self._client.list(EVENTS, move.namespace, fields=fields)
                    said = [(each.get("lastTimestamp") or "", each.get("message", "")) for each in events]
                    if found := [(at, text) for at, text in said if at >= since and text.startswith(prefix)]:
                        return str(max(found)[1].removeprefix(prefix))
                    await asyncio.sleep(POLL_SECONDS)
        except (TimeoutError, Forbidden):
            return ""


async def newcomers(scope: ScopedClient, selection: Selection) -> list[GroupMove]:
    """The groups that have come to the named nodes since the selection was made."""
    known, named = {(e.move.namespace, e.move.name) for e in selection.targets}, set(selection.nodes)
    found = []
    for (namespace, name), nodes in sorted((await nodes_by_group(scope, terminating=False)).items()):
        if (namespace, name) not in known and (there := [each for each in nodes if each in named]):
            roleset = await scope.client.raw.find(ROLESETS, namespace, name)
            found.append(
                GroupMove(
                    namespace=namespace,
                    name=name,
                    service=decode_document(roleset).owner_name if roleset else "",
                    state="Staying",
                    message=f"it has come to {listed(there)} meanwhile; cordon the nodes, and ask again",
                    nodes=nodes,
                )
            )
    return found
