"""Carrying out in-place image updates, and keeping their readiness gate."""

from collections.abc import Iterable

from reconciler.api import keys
from reconciler.api.views import PodView, View, decode_pod
from reconciler.kube.events import timestamp
from reconciler.kube.resources import PODS
from reconciler.plan.roleset import in_place
from reconciler.render.specs import ValidRole
from reconciler.runtime.controllers.context import ReconcileContext


async def start(tools: ReconcileContext, roleset: View, target: tuple[ValidRole, PodView]) -> None:
    role, pod = target
    # The patch records the containers as they are now, so it must fail if they have changed since.
    if pod.gate is not None:
        await tools.writer.rehearse_patch(
            pod, in_place.start_patch(pod, role)
        )  # Or it would stay out of service.
        pod = decode_pod(await _set_gate(tools, pod, is_open=False))
    await tools.writer.patch(PODS, pod, in_place.start_patch(pod, role), "strategic", unchanged=True)
    tools.events.normal("RoleSet", roleset, "InPlaceUpdateStarted", f"updating the images of pod {pod.name}")


async def follow(tools: ReconcileContext, roleset: View, target: tuple[ValidRole, PodView]) -> None:
    role, pod = target
    if (obstacle := in_place.obstacle(pod)) is None:
        await tools.writer.patch(PODS, pod, in_place.completion_patch(pod, roleset, role), unchanged=True)
        tools.events.normal(
            "RoleSet", roleset, "InPlaceUpdateCompleted", f"pod {pod.name} runs its new images"
        )
    elif pod.annotations.get(keys.IN_PLACE_PENDING) != obstacle:
        await tools.writer.patch(PODS, pod, {"metadata": {"annotations": {keys.IN_PLACE_PENDING: obstacle}}})


def behind_shut_gates(pods: Iterable[PodView]) -> list[PodView]:
    """New pods, completed updates, and an update that a crash stopped between its gate and its patch."""
    return [
        pod for pod in pods if pod.gate not in (None, "True") and pod.active and not in_place.in_progress(pod)
    ]


async def open_gate(tools: ReconcileContext, pod: PodView) -> None:
    await _set_gate(tools, pod, is_open=True)


async def _set_gate(tools: ReconcileContext, pod: PodView, is_open: bool) -> bytes:
    patch = in_place.gate_patch(is_open, timestamp())
    return await tools.writer.patch(PODS, pod, patch, "strategic", "status", unchanged=not is_open)
