"""The part of a RoleSet's pass that changes or deletes what already runs."""

from collections.abc import Awaitable
from functools import partial

from reconciler.api import keys
from reconciler.api.placement import Decision
from reconciler.api.views import Document, PodView, View
from reconciler.kube.resources import PODS, PODSETS
from reconciler.plan.roleset.addresses import superseded, withdrawal_patch
from reconciler.plan.roleset.plan import GroupSteps, Snapshot
from reconciler.render.specs import ValidRoleSetSpec, podset_outline
from reconciler.runtime.access.parallel import for_each_task
from reconciler.runtime.access.status_writer import StatusWriter
from reconciler.runtime.controllers import in_place as updates
from reconciler.runtime.controllers.context import ReconcileContext
from reconciler.runtime.controllers.podset import Members
from reconciler.runtime.controllers.snapshots import resource_of


def apply_steps(
    tools: ReconcileContext, roleset: Document, seen: Snapshot, steps: GroupSteps
) -> list[Awaitable[None]]:
    busy = {view.uid for view in steps.delete} | {pod.uid for _, pod in steps.patch}
    shut = [pod for pod in updates.behind_shut_gates(seen.all_pods) if pod.uid not in busy]
    return [
        *for_each_task(steps.delete, partial(_delete, tools)),
        *for_each_task(steps.patch, partial(updates.start, tools, roleset)),
        *for_each_task(steps.patched, partial(updates.follow, tools, roleset)),
        *for_each_task(shut, partial(updates.open_gate, tools)),
        *for_each_task(
            superseded(seen.abandoned_pods, seen.all_pods),
            lambda pod: tools.writer.patch(PODS, pod, withdrawal_patch(pod)),
        ),
    ]


async def sync_podset(
    tools: ReconcileContext,
    roleset: Document,
    blueprint: ValidRoleSetSpec,
    gate: StatusWriter,
    members: Members,
) -> None:
    await members.prune_and_report(gate)
    await _keep_in_step(tools, members.podset, blueprint)
    if (slot := roleset.annotations.get(keys.BUDGET_SLOT)) != members.podset.labels.get(keys.BUDGET_SLOT):
        await tools.writer.patch(PODSETS, members.podset, {"metadata": {"labels": {keys.BUDGET_SLOT: slot}}})


async def _delete(tools: ReconcileContext, view: View) -> None:
    """An unready pod costs no budget, so it is spared if it has changed: it may have become ready."""
    unready = isinstance(view, PodView) and view.active and not view.ready
    await tools.writer.delete(resource_of(view), view, unchanged=unready)


async def _keep_in_step(tools: ReconcileContext, podset: Document, blueprint: ValidRoleSetSpec) -> None:
    """These two fields are outside the hash, so they change without a rollout."""
    role, spec = blueprint.roles[podset.labels[keys.ROLE_NAME]], podset_outline(podset.spec)
    writer, strategy = tools.writer, role.spec.scheduling_strategy
    handed = podset.annotations.get(keys.RECOVERY_POLICY)
    if handed != role.recovery or role.recovery not in (None, spec.recovery_policy):
        metadata = {"annotations": {keys.RECOVERY_POLICY: role.recovery}}
        await writer.patch(PODSETS, podset, {"metadata": metadata, "spec": {"recoveryPolicy": role.recovery}})
    if spec.scheduling_strategy != strategy:
        value = strategy.to_json() if strategy else None
        await writer.edit(
            PODSETS, podset, [{"op": "add", "path": "/spec/schedulingStrategy", "value": value}]
        )


def dropping_stale(
    tools: ReconcileContext, roleset: Document, seen: Snapshot, decision: Decision | None
) -> list[Awaitable[None]]:
    """A pod that has changed since we looked may just have been bound, so it is spared."""
    why = {stale.uid: stale.why for stale in decision.stale} if decision else {}

    async def drop(pod: PodView) -> None:
        await tools.writer.delete(PODS, pod, unchanged=True)
        tools.events.warning("RoleSet", roleset, "StalePin", f"placing pod {pod.name} again: {why[pod.uid]}")

    return for_each_task(
        [pod for pod in seen.all_pods if pod.uid in why and pod.active and not pod.ready], drop
    )
