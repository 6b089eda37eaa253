"""The part of a RoleSet's pass that changes or deletes what already runs."""

from collections.abc import Awaitable
from functools import partial

from reconciler.api import keys
from reconciler.api.views import Document, PodView, View
from reconciler.kube.resources import PODS, PODSETS
from reconciler.placement.messages import Decision
from reconciler.plan.addresses import superseded, withdrawal_patch
from reconciler.plan.group import GroupSteps, Snapshot
from reconciler.render.blueprint import Blueprint, podset_outline
from reconciler.runtime import updates
from reconciler.runtime.batches import chore
from reconciler.runtime.members import Members
from reconciler.runtime.snapshots import resource_of
from reconciler.runtime.status import StatusGate
from reconciler.runtime.tools import Tools


def carrying_out(tools: Tools, roleset: Document, seen: Snapshot, steps: GroupSteps) -> list[Awaitable[None]]:
    busy = {view.uid for view in steps.delete} | {pod.uid for _, pod in steps.patch}
    shut = [pod for pod in updates.behind_shut_gates(seen.all_pods) if pod.uid not in busy]
    return [
        *chore(steps.delete, partial(_delete, tools)),
        *chore(steps.patch, partial(updates.start, tools, roleset)),
        *chore(steps.patched, partial(updates.follow, tools, roleset)),
        *chore(shut, partial(updates.open_gate, tools)),
        *chore(
            superseded(seen.abandoned_pods, seen.all_pods),
            lambda pod: tools.writer.patch(PODS, pod, withdrawal_patch(pod)),
        ),
    ]


async def tend(
    tools: Tools, roleset: Document, blueprint: Blueprint, gate: StatusGate, members: Members
) -> None:
    await members.prune_and_report(gate)
    await _keep_in_step(tools, members.podset, blueprint)
    if (slot := roleset.annotations.get(keys.BUDGET_SLOT)) != members.podset.labels.get(keys.BUDGET_SLOT):
        await tools.writer.patch(PODSETS, members.podset, {"metadata": {"labels": {keys.BUDGET_SLOT: slot}}})


async def _delete(tools: Tools, view: View) -> None:
    """An unready pod costs no budget, so it is spared if it has changed: it may have become ready."""
    unready = isinstance(view, PodView) and view.active and not view.ready
    await tools.writer.delete(resource_of(view), view, unchanged=unready)


async def _keep_in_step(tools: Tools, podset: Document, blueprint: Blueprint) -> None:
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
    tools: Tools, roleset: Document, seen: Snapshot, decision: Decision | None
) -> list[Awaitable[None]]:
    """A pod that has changed since we looked may just have been bound, so it is spared."""
    why = {stale.uid: stale.why for stale in decision.stale} if decision else {}

    async def drop(pod: PodView) -> None:
        await tools.writer.delete(PODS, pod, unchanged=True)
        tools.events.warning("RoleSet", roleset, "StalePin", f"placing pod {pod.name} again: {why[pod.uid]}")

    return chore([pod for pod in seen.all_pods if pod.uid in why and pod.active and not pod.ready], drop)
