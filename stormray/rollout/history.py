"""A StormService's revisions, and what each changed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from reconciler.api import keys
from reconciler.api.errors import StormrayError
from reconciler.api.jsontypes import Json
from reconciler.api.views import decode_revision, decode_view
from reconciler.kube.client import Client
from reconciler.kube.resources import REVISIONS, ROLESETS
from reconciler.render.specs import ParsedTemplate, read_revision
from stormray.common.connection import labelled, name_of, namespace_of, views
from stormray.common.tables import aligned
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
class StoredRevision:
    """One ControllerRevision of a service, with its template."""

    number: int
    name: str
    created: str
    template: ParsedTemplate


async def history(client: Client, service: Json) -> list[HistoryEntry]:
    """Oldest first."""
    revisions, present = await revisions_of(client, service), template_of(service)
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
            present=is_same(each.template, present),
            groups=carried[each.name],
            changes=changes(revisions[position - 1].template, each.template) if position else [],
            template=each.template.source,
        )
        for position, each in enumerate(revisions)
    ]


def no_such_revision(name: str, number: int, known: list[int]) -> StormrayError:
    listed = ", ".join(map(str, known)) or "none"
    return StormrayError(f"StormService {name} has no revision {number}; it has {listed}")


async def revisions_of(client: Client, service: Json) -> list[StoredRevision]:
    selector = labelled(keys.REVISION_OWNER, name_of(service))
    found = await views(client, REVISIONS, decode_revision, namespace_of(service), selector)
    return [
        StoredRevision(each.number, each.name, each.created, template)
        for each in sorted(found, key=lambda each: (each.number, each.created))
        if each.owner_uid == service["metadata"]["uid"] and (template := read_revision(each.data))
    ]


def template_of(service: Json) -> ParsedTemplate | None:
    """None if it cannot be read, which is no reason not to undo it."""
    return read_revision(msgspec.json.encode({"spec": service.get("spec")}))


def is_same(template: ParsedTemplate, other: ParsedTemplate | None) -> bool:
    return other is not None and template.identity == other.identity


def history_table(entries: Sequence[HistoryEntry]) -> str:
    rows = [
        (f"{e.revision}{' *' if e.present else ''}", str(e.groups), e.created, ", ".join(e.changes) or "-")
        for e in entries
    ]
    return "\n".join(aligned([("REVISION", "GROUPS", "CREATED", "CHANGES"), *rows]))
