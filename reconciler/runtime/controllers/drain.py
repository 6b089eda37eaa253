"""The writes of drains: those that a RoleSet plans, the one that its service asks for, and a last one for
an owner that a user has deleted.
"""

import time
from collections.abc import Iterable

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.pods.drain import drain_request, is_draining
from reconciler.api.views import Document, PodView, View
from reconciler.kube.events import timestamp
from reconciler.kube.resources import PODS, ROLESETS, STORMSERVICES
from reconciler.plan.roleset import drain
from reconciler.plan.roleset.drain import DrainSteps
from reconciler.runtime.access.parallel import for_each
from reconciler.runtime.controllers.context import ReconcileContext, RequeueAfter

# No watch tells a RoleSet's shard that the service has been deleted too.
_SERVICE_CHECK_SECONDS = 2.0


async def apply_drain(ctx: ReconcileContext, roleset: View, steps: DrainSteps) -> None:
    async def mark(target: tuple[PodView, Json]) -> None:
        pod, annotations = target
        await ctx.writer.patch(PODS, pod, {"metadata": {"annotations": annotations}})
        if keys.DRAIN_START in annotations:
            ctx.events.normal("RoleSet", roleset, "PodDrainStarted", f"draining pod {pod.name}")
            # The pod got requests for as long as that write took, however long ago it was planned.
            if pod.ready and (stored_by := timestamp()) > annotations[keys.DRAIN_START]:
                await ctx.writer.patch(
                    PODS, pod, {"metadata": {"annotations": {keys.DRAIN_START: stored_by}}}
                )

    async def release(pod: PodView) -> None:
        await ctx.writer.patch(PODS, pod, drain.RELEASE_PATCH)
        if pod.annotations.get(keys.DRAIN_CAUSE) != "InPlace":
            ctx.events.normal("RoleSet", roleset, "PodDrainCancelled", f"pod {pod.name} is wanted again")

    await for_each(steps.release, release)
    await for_each(steps.mark, mark)


def announce_drained(ctx: ReconcileContext, roleset: View, pods: Iterable[PodView]) -> None:
    for pod in (each for each in pods if is_draining(each.annotations) and each.active):
        ctx.events.normal("RoleSet", roleset, "PodDrainCompleted", f"pod {pod.name} has drained")


async def follow_request(ctx: ReconcileContext, requeue_after: RequeueAfter, roleset: Document) -> None:
    """Drains the whole group if its service has asked for that, and answers once that is over."""
    if drain_request(roleset.annotations) is None or ctx.freeze.holds(roleset):
        return
    snapshot = ctx.caches.group(roleset)
    steps = drain.drain_group(roleset, snapshot, ctx.caches.outage.lost, time.time())
    await apply_drain(ctx, roleset, steps)
    if steps.remaining:
        requeue_after(steps.remaining)
    if bool(steps.remaining) == (keys.DRAINED in roleset.annotations):
        answer = {"metadata": {"annotations": {keys.DRAINED: None if steps.remaining else "true"}}}
        await ctx.writer.patch(ROLESETS, roleset, answer, unchanged=True)
        announce_drained(ctx, roleset, [] if steps.remaining else snapshot.all_pods)


async def drain_before_teardown(ctx: ReconcileContext, kind: str, owner: Document) -> float:
    """Drains a terminating RoleSet or PodSet whose own owner lives on. Returns when to look again, or 0.

    One that the controller deleted has drained already, so this concerns those that a user deleted.
    """
    caches, now = ctx.caches, time.time()
    roleset = caches.owner_of(owner) if kind == "PodSet" else owner
    if not isinstance(roleset, Document) or "orphan" in owner.finalizers:
        return 0
    if kind == "PodSet" and not roleset.terminating and (seconds := drain.timeouts_of(roleset)):
        pods = caches.pods.of(owner)
        steps = drain.drain_replica(owner, pods, seconds, "Deleted", caches.outage.lost, now)
    elif kind == "RoleSet" and owner.owner_kind == "StormService":
        pods = caches.group(owner).all_pods
        steps = drain.drain_group(owner, caches.group(owner), caches.outage.lost, now)
    else:
        return 0
    if ctx.freeze.holds(owner):
        await apply_drain(ctx, roleset, drain.release(pods))
        return 0
    if not steps.remaining:
        announce_drained(
            ctx, roleset, [pod for pod in pods if pod.annotations.get(keys.DRAIN_CAUSE) == "Deleted"]
        )
        return 0
    if kind == "RoleSet":
        service = await ctx.verbs.find_view(STORMSERVICES, owner.namespace, owner.owner_name)
        if service is None or service.terminating or service.uid != owner.owner_uid:
            return 0
    await apply_drain(ctx, roleset, steps)
    return min(steps.remaining, _SERVICE_CHECK_SECONDS)
