"""Reconciling one StormService. Only its shard creates, rewrites or deletes its RoleSets."""

from functools import partial
from typing import Any

from reconciler.api import keys
from reconciler.api.errors import InvalidSpec
from reconciler.api.jsontypes import Json
from reconciler.api.models.parse import service_status
from reconciler.api.models.statuses import Condition, StormServiceStatus
from reconciler.api.views import Document
from reconciler.kube.errors import KubeError
from reconciler.kube.events import timestamp
from reconciler.kube.resources import ROLESETS, STORMSERVICES
from reconciler.plan.roleset.spec_warnings import spec_warning
from reconciler.plan.roleset.status_summary import summary_of
from reconciler.plan.stormservice.partition import recorded_shares, with_shares
from reconciler.plan.stormservice.plan import (
    ServiceSteps,
    annotations_for,
    is_ready,
    keeps_pods,
    plan_service,
)
from reconciler.plan.stormservice.progress_deadline import EXCEEDED, waited
from reconciler.plan.stormservice.rebalance import absorbed
from reconciler.plan.stormservice.relocation import present
from reconciler.plan.stormservice.revisions import Revisions, held_back, revisions_of
from reconciler.plan.stormservice.status import count_replicas, with_conditions
from reconciler.render import names
from reconciler.render import service as render
from reconciler.render.metadata import home_slot, revision_of
from reconciler.render.replicas import preview
from reconciler.render.service import Revision
from reconciler.render.specs import ValidServiceSpec, read_service
from reconciler.runtime.access.admission_check import VERDICT_SECONDS
from reconciler.runtime.access.caches import Cache
from reconciler.runtime.access.parallel import for_each, for_each_task, gather_all, slow_start
from reconciler.runtime.access.slot_labeller import slot_patch
from reconciler.runtime.access.status_writer import StatusWriter, verdict_changed
from reconciler.runtime.access.writer import NameTaken, StaleCache
from reconciler.runtime.controllers.context import LookAgain, ReconcileContext
from reconciler.runtime.controllers.pdb import sync_service_pdbs
from reconciler.runtime.controllers.scale_in import with_victims
from reconciler.runtime.controllers.snapshots import Health, health_of
from reconciler.runtime.controllers.stormservice import revisions as history
from reconciler.runtime.controllers.stormservice.headless_service import Headless
from reconciler.runtime.controllers.stormservice.rebalance import RebalanceController

KIND = "StormService"


class ServiceReconciler:
    def __init__(self, tools: ReconcileContext, look_again: LookAgain) -> None:
        self._tools, self._look_again = tools, look_again
        self._headless = Headless(tools, look_again)
        self._status = StatusWriter(tools.writer, look_again)
        self._lineage: Revisions | None = None
        self._uid, self._collisions = "", 0
        # By index. A name is kept until its RoleSet exists, so a repeated create cannot make a second.
        self._names: dict[int, str] = {}
        self._rebalancer: RebalanceController | None = None
        self._budget: Condition | None = None

    def close(self) -> None:
        self._tools.placement.victims(self._uid, None)
        self._tools.placement.forget_survey(self._uid)

    async def reconcile(self, owner: Document) -> None:
        self._uid, before = owner.uid, service_status(owner.status)
        try:
            service = read_service(owner.spec)
            service.budget  # noqa: B018
        except InvalidSpec as invalid:
            self._tools.events.warning(KIND, owner, "InvalidSpec", str(invalid))
            return await self._report(owner, None, str(invalid))
        try:
            await self._headless.sync(owner)
            rejection = await self._manage(owner, service, before)
        except KubeError as error:
            rolling = self._lineage is not None and self._lineage.current is not self._lineage.update
            self._tools.events.warning(KIND, owner, "Rollout" if rolling else "Scaling", str(error))
            await self._report(owner, service, str(error))
            raise
        if rejection:
            self._tools.events.warning(KIND, owner, "Rollout", rejection)
            self._look_again(VERDICT_SECONDS)
        return await self._report(owner, service, rejection)

    async def _manage(self, owner: Document, service: ValidServiceSpec, before: StormServiceStatus) -> str:
        """Returns the API server's objection to the template, if it has one."""
        tools, caches = self._tools, self._tools.caches
        self._collisions = max(self._collisions, before.collision_count or 0)
        update, self._collisions = await history.record(
            tools, owner, service, before.update_revision, self._collisions
        )
        current = self._lineage.current.name if self._lineage else before.current_revision
        stored = caches.revisions.of(owner)
        rolesets = present(caches.owned.of(owner))
        lineage = revisions_of(service.template, update, stored, rolesets, current, service.partitioned)
        shares = self._lineage.shares if self._lineage else recorded_shares(service, before)
        lineage = with_shares(service, lineage, rolesets, shares, before.replicas)
        if rejection := await self._rejection(owner, service, lineage, current):
            lineage = held_back(lineage, caches.owned.of(owner), current)
        self._lineage = lineage
        may_roll = not (rejection or tools.brake.holds_service(owner) or caches.outage.doubted)
        await self._repair_metadata(owner, service, lineage, may_roll)
        if not self._rebalancer and (service.spec.rebalance or keys.REBALANCE_REQUESTED in owner.annotations):
            self._rebalancer = RebalanceController(tools, self._look_again, before)
        steps = await self._rebalancer.steps(owner, service, lineage, may_roll) if self._rebalancer else None
        steps = steps or await self._plan(owner, service, lineage, before, may_roll)
        if tools.brake.holds_service(owner):
            steps.delete = []
        self._budget = await sync_service_pdbs(tools, self._look_again, owner, service, steps, before)

        await slow_start(
            steps.create,
            partial(self._create, owner, service, lineage, steps),
            partial(caches.services.is_unchanged, owner),
        )
        self._names.clear()
        if not caches.services.is_unchanged(owner):
            raise StaleCache("the spec changed during the pass")
        if not tools.brake.holds_service(owner):
            await gather_all(
                *for_each_task(steps.delete, partial(tools.writer.delete, ROLESETS)),
                *for_each_task(steps.retarget, partial(self._retarget, owner, service, lineage)),
            )
            await history.prune(tools, owner, service, lineage)
        return rejection

    async def _rejection(
        self, owner: Document, service: ValidServiceSpec, lineage: Revisions, previous: str
    ) -> str:
        """Asked whenever an earlier revision would give way, even one whose last RoleSet was just lost."""
        earlier = lineage.known.get(previous, lineage.update)
        if service.spec.paused or (
            earlier.template.replaces_nothing_of(service.template)
            and all(
                each.terminating or keeps_pods(each, lineage) for each in self._tools.caches.owned.of(owner)
            )
        ):
            return ""
        name = names.fit(f"{owner.name}-roleset", "sample")
        sample = _body(owner, service, lineage, lineage.update, name, 0)
        guard = self._tools.guard
        if objection := await guard.rejection((owner.uid, lineage.update.name), ROLESETS, lambda: sample):
            return f"the API server rejects the template's RoleSets: {objection}"
        return await guard.pod_rejection(preview(sample), service.template.blueprint)

    async def _plan(
        self,
        owner: Document,
        service: ValidServiceSpec,
        lineage: Revisions,
        before: StormServiceStatus,
        may_roll: bool,
    ) -> ServiceSteps:
        """A status lags, so a RoleSet that would go for being unready is first checked against its pods."""
        checked: dict[str, Health] = {}

        async def check(roleset: Document) -> None:
            checked[roleset.name] = await health_of(self._tools, roleset)

        while True:
            ready = {name for name, health in checked.items() if health.ready}
            served = {name for name, health in checked.items() if health.has_served}
            rolesets = self._tools.caches.owned.of(owner)
            plan = partial(
                plan_service, service, rolesets, lineage, before, may_roll, ready, found_serving=served
            )
            steps = with_victims(self._tools.placement, "RoleSet", owner, plan)
            if self._tools.caches.outage.doubted:
                # A halted rollout would otherwise give up its surge, which may be all that serves.
                steps.delete = []
            elif self._tools.caches.outage.stale:
                steps.delete = [
                    each
                    for each in steps.delete
                    if is_ready(each) or not summary_of(each.status).has_been_ready
                ]
            suspects = [each for each in steps.delete if not is_ready(each) and each.name not in checked]
            if not suspects or not service.budget.desired:
                return steps
            await for_each(suspects, check)

    async def _create(
        self,
        owner: Document,
        service: ValidServiceSpec,
        lineage: Revisions,
        steps: ServiceSteps,
        opening: tuple[Revision, int],
    ) -> None:
        revision, index = opening
        if index not in self._names:
            self._names[index] = names.roleset_name(owner.namespace, owner.name, index, self._tools.random)
        body = _body(owner, service, lineage, revision, self._names[index], index)
        if steps.succeeded and opening is steps.create[0]:
            body["metadata"]["annotations"][keys.SUCCEEDS] = steps.succeeded
            if steps.repairs:
                body["metadata"]["annotations"][keys.REBALANCES] = steps.repairs
        try:
            await self._tools.writer.create(ROLESETS, body)
        except NameTaken:
            del self._names[index]
            raise StaleCache("a random name was taken") from None
        del self._names[index]

    async def _retarget(
        self, owner: Document, service: ValidServiceSpec, lineage: Revisions, target: tuple[Document, int]
    ) -> None:
        roleset, index = target
        body = _body(owner, service, lineage, lineage.update, roleset.name, index)
        overwrite = service.spec.update_strategy.type == "InPlaceUpdate"
        await self._tools.writer.edit(ROLESETS, roleset, render.retarget_patch(roleset, body, overwrite))

    async def _repair_metadata(
        self, owner: Document, service: ValidServiceSpec, lineage: Revisions, may_roll: bool
    ) -> None:
        caches, writer, slot = self._tools.caches, self._tools.writer, str(home_slot(owner))
        repairs = []
        by_revision: dict[str, dict[str, str | None]] = {}
        guard = {keys.BUDGET_SLOT: _budget_slot(owner, service)}
        rolesets = caches.owned.of(owner)
        kept = absorbed(service, rolesets)
        for roleset in rolesets:
            if (revision := revision_of(roleset)) not in by_revision:
                by_revision[revision] = annotations_for(service, roleset, lineage, may_roll) | guard
            labels = render.roleset_labels(owner, roleset.name, revision)
            notes = {
                key: note
                for key, note in by_revision[revision].items()
                if roleset.annotations.get(key) != note
            }
            if roleset.name in kept:
                notes |= {keys.SUCCEEDS: None, keys.REBALANCES: None}
            if not roleset.terminating and (notes or not labels.items() <= roleset.labels.items()):
                metadata = slot_patch(ROLESETS, roleset, labels)["metadata"]
                patch = {"metadata": metadata | {"annotations": metadata.get("annotations", {}) | notes}}
                repairs.append(
                    partial(writer.patch, ROLESETS, roleset, patch, unchanged="finalizers" in metadata)
                )
        others: tuple[Cache[Any], ...] = (caches.revisions, caches.headless)
        repairs += [
            partial(writer.patch, cache.resource, child, {"metadata": {"labels": {keys.SLOT: slot}}})
            for cache in others
            for child in cache.of(owner)
            if child.labels.get(keys.SLOT) != slot
        ]
        await for_each(repairs, lambda repair: repair())

    async def _report(self, owner: Document, service: ValidServiceSpec | None, failure: str) -> None:
        before, rolesets = service_status(owner.status), present(self._tools.caches.owned.of(owner))
        current, update, shares = before.current_revision, before.update_revision, before.partitioned_replicas
        if lineage := self._lineage:
            current, update, shares = lineage.current.name, lineage.update.name, dict(lineage.shares)
        counts = count_replicas(
            owner, rolesets, current, update, max(self._collisions, before.collision_count or 0)
        )
        if shares:
            counts = counts.model_copy(update={"partitioned_replicas": shares})
        now, mover = timestamp(), self._rebalancer
        if mover or before.last_move_time:
            counts = counts.model_copy(
                update={"last_move_time": mover.last_move if mover else before.last_move_time}
            )
        warning = spec_warning(service.template.model.spec) if service else None
        if warning and not before.holds(warning.type):
            self._tools.events.warning(KIND, owner, warning.reason, warning.message)
        frozen = self._tools.brake.holds_service(owner)
        others = self._budget, mover.condition if mover else None, warning
        status = with_conditions(counts, service, rolesets, failure, before, now, frozen, others)
        self._watch_deadline(owner, service, before, status, now)
        urgent = verdict_changed(before, status) or 0 < before.observed_generation < owner.generation
        await self._status.write(STORMSERVICES, owner, service_status, status, urgent)

    def _watch_deadline(
        self,
        owner: Document,
        service: ValidServiceSpec | None,
        before: StormServiceStatus,
        status: StormServiceStatus,
        now: str,
    ) -> None:
        if not (status.progress and service and (deadline := service.spec.progress_deadline_seconds)):
            return
        said, stored = status.condition("Progressing"), before.condition("Progressing")
        if said and said.reason == EXCEEDED:
            if stored is None or stored.reason != EXCEEDED:
                self._tools.events.warning(KIND, owner, EXCEEDED, said.message)
        elif status.progress.waiting_since:
            self._look_again(deadline + 1 - waited(status.progress, now))


def _budget_slot(owner: Document, service: ValidServiceSpec) -> str | None:
    """Where a budget counts PodSets, their own shards label them for this one to see."""
    return str(home_slot(owner)) if any(role.grouped for role in service.guarded_roles) else None


def _body(
    owner: Document, service: ValidServiceSpec, lineage: Revisions, revision: Revision, name: str, index: int
) -> Json:
    replaced = service.spec.update_strategy.type == "RollingUpdate"
    body = render.roleset(owner, name, index, service.budget.desired, revision, lineage.current, replaced)
    if slot := _budget_slot(owner, service):
        body["metadata"]["annotations"][keys.BUDGET_SLOT] = slot
    return body
