"""A StormService's ControllerRevisions: which is the update, which the current, and which expire."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from reconciler.api.views import RevisionView, View
from reconciler.render.metadata import revision_of
from reconciler.render.service import Revision
from reconciler.render.specs import ParsedTemplate, read_revision


@dataclass(frozen=True)
class Revisions:
    """The revisions that a service's RoleSets run or are heading for."""

    update: Revision
    # Where a rollout started. The same as `update` once no RoleSet carries an earlier one.
    current: Revision
    known: Mapping[str, Revision]
    # The API server refuses the update revision's pods, so new RoleSets get `current`.
    rejected: bool = False
    # How many RoleSets a partition keeps on each revision.
    shares: Mapping[str, int] = field(default_factory=dict)


def running_revisions(rolesets: Sequence[View]) -> Counter[str]:
    """How many RoleSets carry each revision, terminating ones aside."""
    return Counter(revision_of(roleset) for roleset in rolesets if not roleset.terminating)


def matching(template: ParsedTemplate, stored: Sequence[RevisionView], preferred: str) -> RevisionView | None:
    """The revision that holds `template`. Content decides, because AIBrix names revisions differently."""
    equal = [
        view
        for view in stored
        if not view.terminating
        and (held := read_revision(view.data))
        and (held is template or held.identity == template.identity)
    ]
    return max(equal, key=lambda view: (view.name == preferred, view.number, view.name), default=None)


def number_for(update: RevisionView | None, stored: Sequence[RevisionView]) -> int:
    """The present template's revision has the highest number."""
    highest = max((view.number for view in stored if update is None or view.name != update.name), default=0)
    return update.number if update and update.number > highest else highest + 1


def revisions_of(
    template: ParsedTemplate,
    update: RevisionView,
    stored: Sequence[RevisionView],
    rolesets: Sequence[View],
    current: str,
    partitioned: bool = False,
) -> Revisions:
    """`current` is the status's `currentRevision`. Under a partition it outlives its last RoleSet."""
    templates = ((view, read_revision(view.data)) for view in stored)
    known = {view.name: Revision(view.name, view.number, held) for view, held in templates if held}
    newest = known[update.name] = Revision(update.name, update.number, template)
    carried = {revision_of(roleset) for roleset in rolesets}
    if not current:
        # The status has not been written yet, or was lost.
        current = min(carried & known.keys(), key=lambda name: known[name].number, default="")
    running = running_revisions(rolesets)
    if not partitioned and current != update.name and current not in running:
        # One rollout has overtaken another, so what it replaces is no longer what the first started from.
        earlier = running.keys() & known.keys() - {update.name}
        current = min(earlier, key=lambda name: known[name].number, default=current)
    kept = partitioned or current in carried
    return Revisions(newest, known.get(current, newest) if kept else newest, known)


def held_back(revisions: Revisions, rolesets: Sequence[View], previous: str) -> Revisions:
    """For a rejected update. `previous` was the current revision, and stays so even if nothing carries it."""
    carried = {revision_of(roleset) for roleset in rolesets} - {revisions.update.name}
    running = [revisions.known[name] for name in carried & revisions.known.keys()]
    last = revisions.known.get(previous, revisions.update)
    fallback = max(running, key=lambda each: (each.name == previous, each.number), default=last)
    return replace(revisions, current=fallback, rejected=True)


def expired(stored: Sequence[RevisionView], in_use: Collection[str], limit: int) -> list[RevisionView]:
    unused = [view for view in stored if view.name not in in_use and not view.terminating]
    return sorted(unused, key=lambda view: (view.number, view.name), reverse=True)[max(limit, 0) :]
