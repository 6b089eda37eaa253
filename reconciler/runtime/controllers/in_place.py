"""The writes of in-place image updates, and of their readiness gate."""

from reconciler.api import keys
from reconciler.api.views import PodView, View, decode_pod
from reconciler.kube.events import timestamp
from reconciler.kube.resources import PODS
from reconciler.plan.roleset import in_place
from reconciler.render.specs import ValidRole
from reconciler.runtime.controllers.context import ReconcileContext


async def start(ctx: ReconcileContext, roleset: View, target: tuple[ValidRole, PodView]) -> None:
    role, pod = target
    # The patch records the containers as they are now, so it must fail if they have changed since.
    if pod.gate is not None:
        # A dry run first, because a refusal behind a shut gate would keep the pod out of service.
        await ctx.writer.dry_run_patch(pod, in_place.start_patch(pod, role))
        pod = decode_pod(await _set_gate(ctx, pod, is_open=False))
    await ctx.writer.patch(PODS, pod, in_place.start_patch(pod, role), "strategic", unchanged=True)
    ctx.events.normal("RoleSet", roleset, "InPlaceUpdateStarted", f"updating the images of pod {pod.name}")


async def follow(ctx: ReconcileContext, roleset: View, target: tuple[ValidRole, PodView]) -> None:
    role, pod = target
    if (obstacle := in_place.obstacle(pod)) is None:
        await ctx.writer.patch(PODS, pod, in_place.completion_patch(pod, roleset, role), unchanged=True)
        ctx.events.normal("RoleSet", roleset, "InPlaceUpdateCompleted", f"pod {pod.name} runs its new images")
    elif pod.annotations.get(keys.IN_PLACE_PENDING) != obstacle:
        await ctx.writer.patch(PODS, pod, {"metadata": {"annotations": {keys.IN_PLACE_PENDING: obstacle}}})


async def open_gate(ctx: ReconcileContext, pod: PodView) -> None:
    await _set_gate(ctx, pod, is_open=True)


async def _set_gate(ctx: ReconcileContext, pod: PodView, is_open: bool) -> bytes:
    patch = in_place.gate_patch(is_open, timestamp())
    return await ctx.writer.patch(PODS, pod, patch, "strategic", "status", unchanged=not is_open)
