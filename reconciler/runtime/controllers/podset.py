"""Keeping one PodSet whole, whether a RoleSet owns it or it stands alone."""

from functools import partial

from reconciler.api.encoded import remembered
from reconciler.api.errors import InvalidSpec
from reconciler.api.jsontypes import Json
from reconciler.api.models.parse import podset_status as stored_status
from reconciler.api.views import Document, PodView
from reconciler.kube.errors import KubeError
from reconciler.kube.events import timestamp
from reconciler.kube.resources import PODS, PODSETS
from reconciler.plan.conditions import condition, with_timestamps
from reconciler.plan.podset import MemberSteps, degradation, plan_members, podset_status
from reconciler.render.gangs import gangs_of
from reconciler.render.replicas import member_pod
from reconciler.render.specs import podset_outline, read_podset
from reconciler.render.validation.pod_template import check_label_value, check_pod_template
from reconciler.runtime.access.backoff import Backoff
from reconciler.runtime.access.parallel import for_each, slow_start
from reconciler.runtime.access.status_writer import StatusWriter
from reconciler.runtime.controllers import adoption as takeover
from reconciler.runtime.controllers.context import LookAgain, ReconcileContext
from reconciler.runtime.controllers.in_place import behind_shut_gates, open_gate

KIND = "PodSet"
RETRY_SECONDS = 5.0


@remembered
def template_problem(spec: bytes) -> str:
    """What is wrong with a PodSet's pod template, if anything."""
    try:
        check_pod_template(read_podset(spec).template, "spec.template")
    except InvalidSpec as invalid:
        return str(invalid)
    return ""


class Members:
    """One pass over one PodSet."""

    def __init__(self, tools: ReconcileContext, podset: Document, pods: list[PodView]) -> None:
        self._tools, self.podset, self._pods = tools, podset, pods
        self._spec = podset_outline(podset.spec)
        self._steps = plan_members(self._spec, pods, stored_status(podset.status))
        self.problem = ""
        if (self._steps.create or self._steps.delete) and (invalid := template_problem(podset.spec)):
            # Members that could not be made again are not deleted either.
            self._steps, self.problem = MemberSteps(), f"PodSet {podset.name}: {invalid}"

    @property
    def missing(self) -> list[int]:
        """The indexes of the members to create."""
        return self._steps.create

    @property
    def has_failed_pod(self) -> bool:
        return any(pod.finished and not pod.terminating for pod in self._pods)

    async def sync_pod_group(self) -> str:
        return await self._tools.pod_groups.sync(
            KIND, self.podset, gangs_of(self._spec.scheduling_strategy, self.podset.name)
        )

    async def prune_and_report(self, gate: StatusWriter, failure: str = "") -> None:
        """The status describes the pods that the plan saw, and is written only once their deletes succeed.

        `Recreate` learns of a lost member from the stored count, so that must not drop any sooner.
        """
        frozen = self._tools.brake.holds(self.podset)
        if frozen and self._steps.delete and self._spec.recovery_policy == "Recreate":
            return
        for reason, going in () if frozen else self._steps.delete.items():
            await for_each(going, partial(self._tools.writer.delete, PODS))
            self._tools.events.normal(
                KIND, self.podset, reason, f"deleting {', '.join(pod.name for pod in going)}"
            )
        before, status = (
            stored_status(self.podset.status),
            podset_status(self._spec.pod_group_size, self._pods),
        )
        failing = condition("ReplicaFailure", True, "ReconcileError", failure) if failure else None
        if any(conditions := (failing, degradation(self.podset, self._pods))):
            status = status.model_copy(
                update={"conditions": with_timestamps(conditions, before, timestamp())}
            )
        urgent = self._spec.recovery_policy == "Recreate" or (before.phase == "Ready") != (
            status.phase == "Ready"
        )
        await gate.write(PODSETS, self.podset, stored_status, status, urgent or bool(failure))


def announce(tools: ReconcileContext, podset: Document, pods: list[Json]) -> None:
    created = ", ".join(pod["metadata"]["name"] for pod in pods)
    tools.events.normal(KIND, podset, "ReplacingUnhealthy", f"creating {created}")


class PodSetReconciler:
    """For a PodSet that no RoleSet owns. Its pods are never planned."""

    def __init__(self, tools: ReconcileContext, look_again: LookAgain) -> None:
        self._tools, self._look_again = tools, look_again
        self._status = StatusWriter(tools.writer, look_again)
        self._backoff, self._generation = Backoff(), 0

    def close(self) -> None:
        """It holds nothing outside itself."""

    async def reconcile(self, podset: Document) -> None:
        tools = self._tools
        if self._generation != podset.generation:
            self._backoff, self._generation = Backoff(), podset.generation
        if repairs := takeover.member_repairs(podset, tools.caches.pods.of(podset)):
            return await takeover.relabel(tools, repairs)
        try:
            check_label_value(podset.name, "metadata.name")
            check_pod_template(read_podset(podset.spec).template, "spec.template")
        except InvalidSpec as invalid:
            return await self._refuse(podset, str(invalid))
        pods = tools.caches.pods.of(podset)
        members = Members(tools, podset, pods)
        if members.has_failed_pod and not tools.brake.holds(podset):
            self._backoff.fail()
        if trouble := await members.sync_pod_group():
            self._look_again(RETRY_SECONDS)
        if members.missing and not self._backoff.remaining:
            spec = read_podset(podset.spec)
            await self._create(podset, [member_pod(podset, spec, index) for index in members.missing])
        if members.missing:
            self._look_again(self._backoff.remaining)
        await members.prune_and_report(
            self._status, (self._backoff.refusal if members.missing else "") or trouble
        )
        return await for_each(behind_shut_gates(pods), partial(open_gate, tools))

    async def _create(self, podset: Document, pods: list[Json]) -> None:
        try:
            await slow_start(pods, partial(self._tools.writer.create, PODS), lambda: True)
        except KubeError as error:
            self._backoff.fail(str(error))
            self._tools.events.warning(KIND, podset, "ReconcileError", str(error))
        else:
            self._backoff.refusal = ""
            announce(self._tools, podset, pods)

    async def _refuse(self, podset: Document, problem: str) -> None:
        self._tools.events.warning(KIND, podset, "ReconcileError", problem)
        before = stored_status(podset.status)
        conditions = with_timestamps(
            [condition("ReplicaFailure", True, "ReconcileError", problem)], before, timestamp()
        )
        status = before.model_copy(update={"conditions": conditions})
        await self._status.write(PODSETS, podset, stored_status, status, urgent=True)
