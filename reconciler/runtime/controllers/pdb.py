"""Keeping the PodDisruptionBudgets of a StormService, or of a RoleSet that has none, and judging others'."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from reconciler.api import keys
from reconciler.api.models.parse import roleset_status
from reconciler.api.models.statuses import Condition, Status
from reconciler.api.selectors import selects
from reconciler.api.views import Document, as_json
from reconciler.kube.errors import KubeError
from reconciler.kube.resources import DISRUPTION_BUDGETS
from reconciler.plan.conditions import Reason, Type, condition
from reconciler.plan.pdb import PdbSpec, is_enforced, pdb_condition, pdb_roles, role_pdb, service_pdb
from reconciler.plan.stormservice.plan import ServiceSteps
from reconciler.plan.stormservice.snapshot import ObservedService
from reconciler.render.pdb import budget_name, disruption_budget, pod_labels
from reconciler.render.specs import ValidRole, ValidRoleSetSpec
from reconciler.runtime.access.freeze import Frozen
from reconciler.runtime.controllers.context import ReconcileContext, RequeueAfter

RETRY_SECONDS = 2.0
_WARNINGS = (Reason.OVERLAP, Reason.UNCOUNTABLE, Reason.FAILURE)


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
    keeps = service.tolerance is not None or service.pdb_roles or caches.budgets.of(owner)
    if not keeps and not _has_uncountable_near(ctx, owner):
        return PdbOutcome()
    rolesets, going = caches.owned.of(owner), {each.name for each in steps.delete}
    if service.tolerance is not None:
        changing = {each.name for each, _ in (*steps.retarget, *steps.rescale)}
        pdbs = [service_pdb(owner.name, service, rolesets, going, changing)]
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
    standalone = roleset.owner_kind != "StormService"
    roles = spec.pdb_roles if standalone else ()
    if not (roles or ctx.caches.budgets.of(roleset) or (standalone and _has_uncountable_near(ctx, roleset))):
        return None
    labels, podsets = {keys.ROLESET_NAME: roleset.name}, ctx.caches.podsets.of(roleset)
    pdbs = [role_pdb(role, labels, 1, [roleset], podsets) for role in roles]
    writer = _PdbWriter(ctx, requeue_after, "RoleSet", roleset)
    return (await writer.sync(pdbs, spec, [roleset], roleset_status(roleset.status))).condition


def _has_uncountable_near(ctx: ReconcileContext, owner: Document) -> bool:
    """Someone else's budget could then refuse its evictions, even if it keeps none of its own."""
    return any(map(_is_uncountable, _foreign(ctx, owner)))


def _foreign(ctx: ReconcileContext, owner: Document) -> list[Document]:
    return [each for each in ctx.caches.foreign_budgets() if each.namespace == owner.namespace]


def _is_uncountable(budget: Document) -> bool:
    """For these, Kubernetes asks the /scale of each pod's owner, and refuses all evictions if it has none."""
    spec = as_json(budget.spec)
    return "maxUnavailable" in spec or isinstance(spec.get("minAvailable"), str)


def _selecting(
    budgets: Iterable[Document], roles: Sequence[ValidRole], rolesets: Sequence[Document]
) -> list[str]:
    """The names of the budgets that select pods of those roles."""
    found = []
    for budget in budgets:
        # RoleSets differ in little but their names.
        samples = rolesets if keys.ROLESET_NAME.encode() in budget.spec else rolesets[:1]
        pods = (labels for each in samples for role in roles for labels in pod_labels(each, role))
        selector = as_json(budget.spec).get("selector")
        if any(selects(selector, labels) for labels in pods):
            found.append(budget.name)
    return sorted(found)


def _uncountable_condition(names: Sequence[str], overlaps: bool) -> Condition:
    problem = (
        f"PodDisruptionBudget {', '.join(names)} has maxUnavailable or a percentage, which Kubernetes cannot "
        "count for the pods of RoleSets, so it refuses their evictions"
    )
    if overlaps:
        fix = "delete it, since disruptionTolerance keeps a budget for the same pods"
    else:
        fix = "delete it and set disruptionTolerance, or give it a whole number as minAvailable"
    reason = Reason.OVERLAP if overlaps else Reason.UNCOUNTABLE
    return condition(Type.DISRUPTION_ALLOWED, False, reason, f"{problem}; {fix}")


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
        new = self._condition(pdbs, spec, rolesets, failure)
        announced = stored.message if stored else None
        if new and new.reason in _WARNINGS and new.message != announced:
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

    def _condition(
        self, pdbs: Sequence[PdbSpec], spec: ValidRoleSetSpec, rolesets: Sequence[Document], failure: str
    ) -> Condition | None:
        # A service judges others' budgets for all its RoleSets.
        foreign = [] if self._owner.owner_kind == "StormService" else _foreign(self._ctx, self._owner)
        roles, covered = list(spec.roles.values()), {each.role for each in pdbs}
        rivals = _selecting(foreign, [role for role in roles if covered & {"", role.name}], rolesets)
        if not failure and (uncountable := _selecting(filter(_is_uncountable, foreign), roles, rolesets)):
            overlapping = [name for name in uncountable if name in rivals]
            return _uncountable_condition(overlapping or uncountable, bool(overlapping))
        return pdb_condition(pdbs, rivals, failure)
