"""A StormService's revisions, and going back to one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from reconciler.api import keys
from reconciler.api.errors import StormrayError
from reconciler.api.jsontypes import Json
from reconciler.api.views import decode_revision, decode_view
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.resources import REVISIONS, ROLESETS, STORMSERVICES
from reconciler.render.specs import ParsedTemplate, read_revision
from stormray.common.connection import labelled, name_of, namespace_of, views
from stormray.common.tables import aligned
from stormray.rollout.actions import require_unpaused
from stormray.rollout.status import partition_of
from stormray.rollout.template_diff import changes


class HistoryEntry(msgspec.Struct, frozen=True):
    """One revision in `stormray rollout history`. The field names are the keys of its JSON."""

    revision: int
    name: str
    created: str
    # It is the template in the spec.
    present: bool
    # How many RoleSets carry it.
    groups: int
    # Since the entry before.
    changes: list[str]
    template: Json


@dataclass(frozen=True)
class _Revision:
    number: int
    name: str
    created: str
    template: ParsedTemplate


@dataclass(frozen=True)
class UndoResult:
    """The revision that an undo restored, and what that changed."""

    revision: int
    # False if the template was that revision's already.
    changed: bool
    changes: list[str]


async def history(client: Client, service: Json) -> list[HistoryEntry]:
    """Oldest first."""
    revisions, present = await _revisions(client, service), _template(service)
    selector = labelled(keys.SERVICE_NAME, name_of(service))
    carried = Counter(
        each.labels.get(keys.SERVICE_REVISION)
        for each in await views(client, ROLESETS, decode_view, namespace_of(service), selector, slim=True)
        if each.owner_uid == service["metadata"]["uid"]
    )
    return [
        HistoryEntry(
            revision=each.number,
            name=each.name,
            created=each.created,
            present=_same(each.template, present),
            groups=carried[each.name],
            changes=changes(revisions[position - 1].template, each.template) if position else [],
            template=each.template.source,
        )
        for position, each in enumerate(revisions)
    ]


def no_such_revision(name: str, number: int, known: list[int]) -> StormrayError:
    listed = ", ".join(map(str, known)) or "none"
    return StormrayError(f"StormService {name} has no revision {number}; it has {listed}")


async def undo(client: Client, service: Json, number: int | None) -> UndoResult:
    """Restores revision `number`, or else the newest one that differs from the template in the spec.

    Under a partition that could be an earlier canary's, so there it is the revision that the rest run.
    """
    name = name_of(service)
    require_unpaused(service)
    revisions, present = await _revisions(client, service), _template(service)
    if number is None:
        # Not simply the last but one: the controller may not have recorded the present template.
        earlier = [each for each in reversed(revisions) if not _same(each.template, present)]
        stable = service.get("status", {}).get("currentRevision") if partition_of(service) else None
        target = min(earlier, key=lambda each: each.name != stable, default=None)
        if target is None:
            raise StormrayError(f"StormService {name} has no earlier revision")
    elif (target := next((each for each in revisions if each.number == number), None)) is None:
        raise no_such_revision(name, number, [each.number for each in revisions])
    if _same(target.template, present):
        return UndoResult(target.number, False, [])
    await _replace_template(client, service, target.template)
    return UndoResult(target.number, True, changes(present, target.template) if present else [])


async def _replace_template(client: Client, service: Json, template: ParsedTemplate) -> None:
    # The generation, because every status write moves the resource version during a rollout.
    guards = {field: service["metadata"][field] for field in ("uid", "generation")}
    patch: list[Json] = [
        *({"op": "test", "path": f"/metadata/{field}", "value": value} for field, value in guards.items()),
        {"op": "replace", "path": "/spec/template", "value": template.source},
    ]
    namespace, name = namespace_of(service), name_of(service)
    try:
        await client.patch(STORMSERVICES, namespace, name, patch, kind="json")
    except ApiError as error:
        # The server's message does not say that a test failed.
        live = await client.get(STORMSERVICES, namespace, name)
        if guards.items() <= live["metadata"].items():
            raise
        if not _same(template, _template(live)):  # Else the patch landed, and its answer was lost.
            problem = f"StormService {name} was edited meanwhile, so nothing was undone; look, and try again"
            raise StormrayError(problem) from error


async def _revisions(client: Client, service: Json) -> list[_Revision]:
    selector = labelled(keys.REVISION_OWNER, name_of(service))
    found = await views(client, REVISIONS, decode_revision, namespace_of(service), selector)
    return [
        _Revision(each.number, each.name, each.created, template)
        for each in sorted(found, key=lambda each: (each.number, each.created))
        if each.owner_uid == service["metadata"]["uid"] and (template := read_revision(each.data))
    ]


def _template(service: Json) -> ParsedTemplate | None:
    """None if it cannot be read, which is no reason not to undo it."""
    return read_revision(msgspec.json.encode({"spec": service.get("spec")}))


def _same(template: ParsedTemplate, other: ParsedTemplate | None) -> bool:
    return other is not None and template.identity == other.identity


def history_table(entries: Sequence[HistoryEntry]) -> str:
    rows = [
        (f"{e.revision}{' *' if e.present else ''}", str(e.groups), e.created, ", ".join(e.changes) or "-")
        for e in entries
    ]
    return "\n".join(aligned([("REVISION", "GROUPS", "CREATED", "CHANGES"), *rows]))
