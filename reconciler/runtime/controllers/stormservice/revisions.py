"""Recording a StormService's revisions, and dropping the old ones."""

from functools import partial

from reconciler.api.views import Document, RevisionView, decode_revision
from reconciler.kube.resources import REVISIONS
from reconciler.plan.stormservice.revisions import expired, matching, number_for
from reconciler.plan.stormservice.snapshot import ObservedService
from reconciler.render.metadata import revision_of
from reconciler.render.service import controller_revision
from reconciler.render.specs import ValidServiceSpec
from reconciler.runtime.access.parallel import for_each
from reconciler.runtime.access.writer import NameTaken
from reconciler.runtime.controllers.context import ReconcileContext


async def record_revision(
    ctx: ReconcileContext, owner: Document, service: ValidServiceSpec, preferred: str, collisions: int
) -> tuple[RevisionView, int]:
    """The present template's revision, and the collision count that its name took."""
    cache = ctx.caches.revisions
    update = matching(service.template, cache.of(owner), preferred)
    while update is None:
        body = controller_revision(owner, service.template, number_for(None, cache.of(owner)), collisions)
        try:
            stored = [decode_revision(await ctx.writer.create(REVISIONS, body))]
        except NameTaken:
            stored = []
        update = matching(service.template, stored, "")
        collisions += update is None
    number = number_for(update, cache.of(owner))
    if number != update.number:
        await ctx.writer.patch(REVISIONS, update, {"revision": number})
    return cache.get(update.namespace, update.name) or update, collisions


async def prune_revisions(ctx: ReconcileContext, observed: ObservedService) -> None:
    owner, revisions, limit = observed.owner, observed.revisions, observed.service.spec.revision_history_limit
    carried = map(revision_of, ctx.caches.owned.of(owner))
    in_use = {revisions.current.name, revisions.update.name, *revisions.shares, *carried}
    unused = expired(ctx.caches.revisions.of(owner), in_use, limit)
    await for_each(unused, partial(ctx.writer.delete, REVISIONS))
