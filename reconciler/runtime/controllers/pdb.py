"""Keeping the PodDisruptionBudgets of a StormService, or of a RoleSet that has none."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from reconciler.api import keys
from reconciler.api.models.parse import roleset_status
from reconciler.api.models.statuses import Condition, Status
from reconciler.api.selectors import selects
from reconciler.api.views import Document, as_json
from reconciler.kube.errors import KubeError
from reconciler.kube.resources import DISRUPTION_BUDGETS
from reconciler.plan.conditions import Reason, Type
from reconciler.plan.pdb import PdbSpec, is_enforced, pdb_condition, pdb_roles, role_pdb, service_pdb
from reconciler.plan.stormservice.plan import ServiceSteps
from reconciler.plan.stormservice.snapshot import ObservedService
from reconciler.render.pdb import budget_name, disruption_budget, pod_labels
from reconciler.render.specs import ValidRoleSetSpec
from reconciler.runtime.access.freeze import Frozen
from reconciler.runtime.controllers.context import ReconcileContext, RequeueAfter

RETRY_SECONDS = 2.0


class PdbOutcome(NamedTuple):
    """What came of writing an owner's PodDisruptionBudgets. The defaults are for one that needs none."""

    condition: Condition | None = None
    written: bool = True
    enforced: bool = True


async def sync_service_pdbs(
    ctx: ReconcileContext, requeue_after: RequeueAfter, observed: ObservedService, steps: ServiceSteps
) -> PdbOutcome:
    """Writes the service's budgets as they should be once `steps` have been taken."""
    caches, owner, service = ctx.caches, observed.owner, observed.service
    if service.tolerance is None and not service.pdb_roles and not caches.budgets.of(owner):
        return PdbOutcome()
    rolesets, going = caches.owned.of(owner), {each.name for each in steps.delete}
    if service.tolerance is not None:
        pdbs = [service_pdb(owner.name, service, rolesets, going, {each.name for each, _ in steps.retarget})]
    else:
        podsets = [each for roleset in rolesets for each in caches.pdb_podsets.of(roleset)]
        pdbs = [
            role_pdb(role, {keys.SERVICE_NAME: owner.name}, service.budget.desired, rolesets, podsets, going)
            for role in pdb_roles(service, rolesets)
        ]
    writer = _PdbWriter(ctx, requeue_after, "StormService", owner)
    return await writer.sync(pdbs, service.template.valid_spec, rolesets, observed.status)


async def sync_roleset_pdbs(
    ctx: ReconcileContext, requeue_after: RequeueAfter, roleset: Document, spec: ValidRoleSetSpec
) -> Condition | None:
    roles = () if roleset.owner_kind == "StormService" else spec.pdb_roles
    if not roles and not ctx.caches.budgets.of(roleset):
        return None
    labels, podsets = {keys.ROLESET_NAME: roleset.name}, ctx.caches.podsets.of(roleset)
    pdbs = [role_pdb(role, labels, 1, [roleset], podsets) for role in roles]
    writer = _PdbWriter(ctx, requeue_after, "RoleSet", roleset)
    return (await writer.sync(pdbs, spec, [roleset], roleset_status(roleset.status))).condition


class _PdbWriter:
    """Writes one owner's budgets in one reconcile. Trouble with them is reported, and stops no repair."""

    def __init__(
        self, ctx: ReconcileContext, requeue_after: RequeueAfter, kind: str, owner: Document
    ) -> None:
        self._ctx, self._requeue_after, self._kind, self._owner = ctx, requeue_after, kind, owner

    async def sync(
        self, pdbs: Sequence[PdbSpec], spec: ValidRoleSetSpec, rolesets: Sequence[Document], before: Status
    ) -> PdbOutcome:
        stored, failure = before.condition(Type.DISRUPTION_ALLOWED), ""
        if self._ctx.caches.outage.doubted and self._ctx.caches.budgets.of(self._owner):
            # Groups that only seem to be down keep their protection.
            return PdbOutcome(stored, enforced=self._are_enforced(pdbs))
        try:
            for pdb in pdbs:
                await self._write(pdb)
            await self._drop_others(pdbs)
        except KubeError as error:
            failure = f"the PodDisruptionBudget was not written: {error}"
            self._requeue_after(RETRY_SECONDS)
        new = pdb_condition(pdbs, self._rivals(pdbs, spec, rolesets), failure)
        announced = stored.message if stored else None
        if new and new.reason in (Reason.OVERLAP, Reason.FAILURE) and new.message != announced:
            self._ctx.events.warning(self._kind, self._owner, f"DisruptionBudget{new.reason}", new.message)
        written = not (failure and pdbs)
        return PdbOutcome(new, written, enforced=written and self._are_enforced(pdbs))

    def _are_enforced(self, pdbs: Sequence[PdbSpec]) -> bool:
        return all((present := self._present(each)) and is_enforced(each, present) for each in pdbs)

    def _present(self, pdb: PdbSpec) -> Document | None:
        """An adopted budget keeps the name that its first owner gave it."""
        name, budgets = budget_name(self._owner, pdb.role), self._ctx.caches.budgets.of(self._owner)
        alike = [b for b in budgets if b.labels.get(keys.ROLE_NAME, "") == pdb.role and not b.terminating]
        found = [each for each in budgets if each.name == name] or alike
        return min(found, key=lambda each: each.name, default=None)

    async def _write(self, pdb: PdbSpec) -> None:
        ctx, owner = self._ctx, self._owner
        body = disruption_budget(self._kind, owner, pdb.role, pdb.selector, pdb.min_available)
        if (present := self._present(pdb)) is None:
            await ctx.writer.create(DISRUPTION_BUDGETS, body)
            message = f"created PodDisruptionBudget {body['metadata']['name']}"
            ctx.events.normal(self._kind, owner, "DisruptionBudgetSynced", message)
        elif as_json(present.spec) != body["spec"]:
            replacement = {"op": "add", "path": "/spec", "value": body["spec"]}
            await ctx.writer.edit(DISRUPTION_BUDGETS, present, [replacement])

    async def _drop_others(self, pdbs: Sequence[PdbSpec]) -> None:
        wanted = {present.name for each in pdbs if (present := self._present(each))}
        for budget in self._ctx.caches.budgets.of(self._owner):
            if budget.name not in wanted and not budget.terminating:
                with suppress(Frozen):
                    await self._ctx.writer.delete(DISRUPTION_BUDGETS, budget)

    def _rivals(
        self, pdbs: Sequence[PdbSpec], spec: ValidRoleSetSpec, rolesets: Sequence[Document]
    ) -> list[str]:
        foreign = self._ctx.caches.foreign_budgets() if pdbs else []
        nearby = {each.name: each for each in foreign if each.namespace == self._owner.namespace}
        covered = {each.role for each in pdbs}
        roles = [role for role in spec.roles.values() if covered & {"", role.name}]
        rivals = []
        for name, budget in sorted(nearby.items()):
            # RoleSets differ in little but their names.
            samples = rolesets if keys.ROLESET_NAME.encode() in budget.spec else rolesets[:1]
            pods = (labels for each in samples for role in roles for labels in pod_labels(each, role))
            selector = as_json(budget.spec).get("selector")
            if any(selects(selector, labels) for labels in pods):
                rivals.append(name)
        return rivals
