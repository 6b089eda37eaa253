"""The PodSet controller, and the writes to a PodSet that the RoleSet controller shares with it."""

from collections.abc import Sequence
from functools import partial

from reconciler.api.errors import InvalidSpec
from reconciler.api.jsontypes import Json
from reconciler.api.models.parse import podset_status
from reconciler.api.views import Document, PodView
from reconciler.kube.errors import KubeError
from reconciler.kube.events import timestamp
from reconciler.kube.resources import PODS, PODSETS
from reconciler.plan.conditions import Reason, Type, condition, with_timestamps
from reconciler.plan.deletion_safety import safe_member_steps
from reconciler.plan.podset import (
    MemberSteps,
    count_members,
    degradation,
    draining_condition,
    failed_pods,
    template_problem,
)
from reconciler.plan.roleset.in_place import behind_shut_gates
from reconciler.render.gangs import gangs_of
from reconciler.render.replicas import member_pod
from reconciler.render.specs import podset_outline, read_podset
from reconciler.render.validation.pod_template import check_label_value
from reconciler.runtime.access.backoff import Backoff
from reconciler.runtime.access.parallel import for_each, slow_start
from reconciler.runtime.access.status_writer import StatusWriter
from reconciler.runtime.controllers import adoption
from reconciler.runtime.controllers.context import ReconcileContext, RequeueAfter
from reconciler.runtime.controllers.in_place import open_gate

KIND = "PodSet"
RETRY_SECONDS = 5.0


async def sync_pod_group(ctx: ReconcileContext, podset: Document) -> str:
    """Returns what went wrong, if anything."""
    gangs = gangs_of(podset_outline(podset.spec).scheduling_strategy, podset.name)
    return await ctx.pod_groups.sync(KIND, podset, gangs)


async def delete_and_report(
    ctx: ReconcileContext,
    statuses: StatusWriter,
    podset: Document,
    pods: Sequence[PodView],
    steps: MemberSteps,
    failure: str = "",
) -> None:
    """The status describes the `pods` that the plan saw, and is written only once their deletes succeed.

    `Recreate` learns of a lost member from the stored count, so that must not drop any sooner.
    """
    for reason, going in steps.delete.items():
        await for_each(going, partial(ctx.writer.delete, PODS))
        ctx.events.normal(KIND, podset, reason, f"deleting {', '.join(pod.name for pod in going)}")
    if steps.status_waits:
        return
    spec, before = podset_outline(podset.spec), podset_status(podset.status)
    status = count_members(spec.pod_group_size, pods)
    failing = condition(Type.REPLICA_FAILURE, True, Reason.RECONCILE_ERROR, failure) if failure else None
    if any(conditions := (failing, degradation(podset, pods), draining_condition(pods))):
        status = status.model_copy(update={"conditions": with_timestamps(conditions, before, timestamp())})
    urgent = spec.recovery_policy == "Recreate" or (before.phase == "Ready") != (status.phase == "Ready")
    urgent = urgent or before.holds(Type.DRAINING) != status.holds(Type.DRAINING)
    await statuses.write(PODSETS, podset, podset_status, status, urgent or bool(failure))


async def create_pod(ctx: ReconcileContext, pod: Json) -> None:
    ctx.shapes.compare(pod, await ctx.writer.create(PODS, pod))


async def create_members(ctx: ReconcileContext, podset: Document, pods: list[Json]) -> None:
    """Creates them, and says in an event of the PodSet how that went."""
    try:
        await slow_start(pods, partial(create_pod, ctx), lambda: True)
    except KubeError as error:
        ctx.events.warning(KIND, podset, "ReconcileError", str(error))
        raise
    created = ", ".join(pod["metadata"]["name"] for pod in pods)
    ctx.events.normal(KIND, podset, "ReplacingUnhealthy", f"creating {created}")


class PodSetReconciler:
    """Reconciles a PodSet that no RoleSet owns. Placement never places its pods."""

    def __init__(self, ctx: ReconcileContext, requeue_after: RequeueAfter) -> None:
        self._ctx, self._requeue_after = ctx, requeue_after
        self._status = StatusWriter(ctx.writer, requeue_after)
        self._backoff, self._generation = Backoff(), 0

    def close(self) -> None:
        """It holds nothing outside itself."""

    async def reconcile(self, podset: Document) -> None:
        ctx = self._ctx
        if self._generation != podset.generation:
            self._backoff, self._generation = Backoff(), podset.generation
        pods, frozen = ctx.caches.pods.of(podset), ctx.freeze.holds(podset)
        if repairs := adoption.member_repairs(podset, pods):
            return await adoption.relabel(ctx, repairs)
        try:
            check_label_value(podset.name, "metadata.name")
        except InvalidSpec as invalid:
            return await self._refuse(podset, str(invalid))
        if problem := template_problem(podset.spec):
            return await self._refuse(podset, problem)

        steps = safe_member_steps(podset, pods, frozen)

        if not frozen:
            self._backoff.observe(failed_pods(pods))
        if trouble := await sync_pod_group(ctx, podset):
            self._requeue_after(RETRY_SECONDS)
        if steps.create:
            if not self._backoff.remaining:
                await self._create(podset, steps.create)
            self._requeue_after(self._backoff.remaining)
            trouble = self._backoff.refusal or trouble
        await delete_and_report(ctx, self._status, podset, pods, steps, trouble)
        return await for_each(behind_shut_gates(pods), partial(open_gate, ctx))

    async def _create(self, podset: Document, indexes: Sequence[int]) -> None:
        spec = read_podset(podset.spec)
        try:
            await create_members(self._ctx, podset, [member_pod(podset, spec, index) for index in indexes])
            self._backoff.refusal = ""
        except KubeError as error:
            self._backoff.fail(str(error))

    async def _refuse(self, podset: Document, problem: str) -> None:
        self._ctx.events.warning(KIND, podset, "ReconcileError", problem)
        before = podset_status(podset.status)
        failing = condition(Type.REPLICA_FAILURE, True, Reason.RECONCILE_ERROR, problem)
        status = before.model_copy(update={"conditions": with_timestamps([failing], before, timestamp())})
        await self._status.write(PODSETS, podset, podset_status, status, urgent=True)
