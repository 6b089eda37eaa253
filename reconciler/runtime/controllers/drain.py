"""The writes of drains: those that a RoleSet plans, the one that its service asks for, and a last one for
an owner that a user has deleted.
"""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

from reconciler.api import keys
from reconciler.api.errors import InvalidSpec
from reconciler.api.jsontypes import Json
from reconciler.api.pods.drain import drain_request, is_draining
from reconciler.api.views import Document, PodView, View, decode_document, decode_pod
from reconciler.kube.events import timestamp
from reconciler.kube.resources import PODS, ROLESETS, STORMSERVICES
from reconciler.plan.roleset import drain
from reconciler.plan.roleset.drain import DrainSteps
from reconciler.plan.stormservice.drain import newest_timeouts, request_annotations
from reconciler.render.specs import read_service
from reconciler.runtime.access.parallel import for_each
from reconciler.runtime.controllers.context import ReconcileContext, RequeueAfter

# No watch tells a RoleSet's shard that the service has been deleted too.
_SERVICE_CHECK_SECONDS = 2.0


async def apply_drain(ctx: ReconcileContext, roleset: View, steps: DrainSteps) -> None:
    async def mark(target: tuple[PodView, Json]) -> None:
        pod, annotations = target
        stored = await ctx.writer.patch(PODS, pod, {"metadata": {"annotations": annotations}})
        if keys.DRAIN_START in annotations:
            ctx.events.normal("RoleSet", roleset, "PodDrainStarted", f"draining pod {pod.name}")
            # The pod got requests for as long as that write took, however long ago it was planned.
            # Only the answer shows one that became ready meanwhile.
            serving = pod.ready or decode_pod(stored).ready
            if serving and (stored_by := timestamp()) > annotations[keys.DRAIN_START]:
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
    if drain_request(roleset.annotations) is None:
        return
    if roleset.owner_kind != "StormService":
        # It was orphaned, or copied from one that drained. Nobody would delete it or call the drain off.
        withdrawal = {"metadata": {"annotations": request_annotations(None)}}
        await ctx.writer.patch(ROLESETS, roleset, withdrawal, unchanged=True)
        return
    if ctx.freeze.holds(roleset):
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
    caches = ctx.caches
    roleset = caches.owner_of(owner) if kind == "PodSet" else owner
    if kind == "StormService" or not isinstance(roleset, Document):
        return 0
    await apply_drain(ctx, roleset, drain.release(_orphaned_pods(ctx, kind, owner)))
    pods = caches.pods.of(owner) if kind == "PodSet" else caches.group(owner).all_pods
    if "orphan" in owner.finalizers or ctx.freeze.holds(owner):
        await apply_drain(ctx, roleset, drain.release(pods))
        return 0
    if roleset.terminating:
        steps = await _drain_with_group(ctx, roleset, pods)
    else:
        seconds = drain.group_request(roleset).seconds
        steps = drain.drain_replica(owner, pods, seconds, "Deleted", caches.outage.lost, time.time())
    if steps is None:
        return 0
    await apply_drain(ctx, roleset, steps)
    if not (steps.remaining or (kind == "PodSet" and roleset.terminating)):
        announce_drained(ctx, roleset, filter(_drains_as_deleted, pods))
    return min(steps.remaining, _SERVICE_CHECK_SECONDS)


async def _drain_with_group(
    ctx: ReconcileContext, roleset: Document, pods: Sequence[PodView]
) -> DrainSteps | None:
    """For pods of a terminating RoleSet, which no edit reaches. None if it has no service to drain for."""
    if roleset.owner_kind != "StormService":
        return None
    request = drain.group_request(roleset)

    def steps(seconds: Mapping[str, int]) -> DrainSteps:
        lost = ctx.caches.outage.lost
        return drain.drain_together(pods, seconds, (request.cause, "RoleSet"), lost, time.time())

    if not (any(map(_drains_as_deleted, pods)) or (request.seconds and steps(request.seconds).remaining)):
        return drain.NO_DRAIN
    found = await ctx.verbs.find(STORMSERVICES, roleset.namespace, roleset.owner_name)
    service = decode_document(found) if found else None
    if service is None or service.terminating or service.uid != roleset.owner_uid:
        return None
    try:
        return steps(newest_timeouts(read_service(service.spec), roleset))
    except InvalidSpec:
        return steps(request.seconds)


def _drains_as_deleted(pod: PodView) -> bool:
    return pod.active and pod.annotations.get(keys.DRAIN_CAUSE) == "Deleted"


def _orphaned_pods(ctx: ReconcileContext, kind: str, owner: View) -> Iterator[PodView]:
    """Those that it has let go of. Nothing would end their drains later."""
    for _, orphan in ctx.caches.orphans((kind, owner.namespace, owner.name)):
        yield from [orphan] if isinstance(orphan, PodView) else ctx.caches.pods.of(orphan)
