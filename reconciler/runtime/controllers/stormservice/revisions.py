"""Recording a StormService's revisions, and dropping the old ones."""

from functools import partial

from reconciler.api.views import Document, RevisionView, decode_revision
from reconciler.kube.resources import REVISIONS
from reconciler.plan.stormservice import revisions
from reconciler.plan.stormservice.revisions import Revisions
from reconciler.render.metadata import revision_of
from reconciler.render.service import controller_revision
from reconciler.render.specs import ValidServiceSpec
from reconciler.runtime.access.parallel import for_each
from reconciler.runtime.access.writer import NameTaken
from reconciler.runtime.controllers.context import ReconcileContext


async def record(
    tools: ReconcileContext, owner: Document, service: ValidServiceSpec, preferred: str, collisions: int
) -> tuple[RevisionView, int]:
    """The present template's revision, and the collision count that its name took."""
    cache = tools.caches.revisions
    update = revisions.matching(service.template, cache.of(owner), preferred)
    while update is None:
        body = controller_revision(
            owner, service.template, revisions.number_for(None, cache.of(owner)), collisions
        )
        try:
            stored = [decode_revision(await tools.writer.create(REVISIONS, body))]
        except NameTaken:
            stored = []
        update = revisions.matching(service.template, stored, "")
        collisions += update is None
    number = revisions.number_for(update, cache.of(owner))
    if number != update.number:
        await tools.writer.patch(REVISIONS, update, {"revision": number})
    return cache.get(update.namespace, update.name) or update, collisions


async def prune(
    tools: ReconcileContext, owner: Document, service: ValidServiceSpec, lineage: Revisions
) -> None:
    carried = map(revision_of, tools.caches.owned.of(owner))
    in_use = {lineage.current.name, lineage.update.name, *lineage.shares, *carried}
    expired = revisions.expired(tools.caches.revisions.of(owner), in_use, service.spec.revision_history_limit)
    await for_each(expired, partial(tools.writer.delete, REVISIONS))
