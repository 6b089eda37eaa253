"""Keeping the PodDisruptionBudgets of a StormService, or of a RoleSet that has none."""

from collections.abc import Sequence
from contextlib import suppress

from reconciler.api import keys
from reconciler.api.models.parse import roleset_status
from reconciler.api.models.statuses import Condition, Status
from reconciler.api.selectors import selects
from reconciler.api.views import Document, as_json
from reconciler.kube.errors import KubeError
from reconciler.kube.resources import DISRUPTION_BUDGETS
from reconciler.plan.pdb import (
    DISRUPTION_ALLOWED,
    OVERLAP,
    PdbSpec,
    pdb_condition,
    pdb_roles,
    role_pdb,
    service_pdb,
)
from reconciler.plan.stormservice.plan import ServiceSteps, is_ready
from reconciler.render.pdb import budget_name, disruption_budget, pod_labels
from reconciler.render.specs import ValidRoleSetSpec, ValidServiceSpec
from reconciler.runtime.access.freeze import Frozen
from reconciler.runtime.controllers.context import LookAgain, ReconcileContext

RETRY_SECONDS = 2.0


async def sync_service_pdbs(
    tools: ReconcileContext,
    look_again: LookAgain,
    owner: Document,
    service: ValidServiceSpec,
    steps: ServiceSteps,
    before: Status,
) -> Condition | None:
    """Charges `steps` to the budgets, and takes out of them what must wait until that holds.

    An eviction reaches a RoleSet's status later than it reaches the budget's. So a ready RoleSet is deleted
    only once Kubernetes enforces the lowered budget, and counts as many ready pods as the plan assumed.
    """
    caches = tools.caches
    if service.tolerance is None and not service.guarded_roles and not caches.budgets.of(owner):
        return None
    rolesets, going = caches.owned.of(owner), {each.name for each in steps.delete}
    if service.tolerance is not None:
        changing = {each.name for each, _ in steps.retarget}
        shields = [service_pdb(owner.name, service, rolesets, going, changing)]
    else:
        podsets = [each for roleset in rolesets for each in caches.guarded.of(roleset)]
        shields = [
            role_pdb(role, {keys.SERVICE_NAME: owner.name}, service.budget.desired, rolesets, podsets, going)
            for role in pdb_roles(service, rolesets)
        ]
    keeper = _Keeper(tools, look_again, "StormService", owner)
    said = await keeper.keep(shields, service.template.blueprint, rolesets, before)
    if not all(map(keeper.enforces, shields)):
        steps.delete = [each for each in steps.delete if not is_ready(each)]
    if keeper.failure and shields:
        steps.retarget = []
    return said


async def sync_roleset_pdbs(
    tools: ReconcileContext, look_again: LookAgain, roleset: Document, blueprint: ValidRoleSetSpec
) -> Condition | None:
    roles = () if roleset.owner_kind == "StormService" else blueprint.guarded
    if not roles and not tools.caches.budgets.of(roleset):
        return None
    labels, podsets = {keys.ROLESET_NAME: roleset.name}, tools.caches.podsets.of(roleset)
    shields = [role_pdb(role, labels, 1, [roleset], podsets) for role in roles]
    keeper = _Keeper(tools, look_again, "RoleSet", roleset)
    return await keeper.keep(shields, blueprint, [roleset], roleset_status(roleset.status))


class _Keeper:
    """One pass over one owner's budgets. Trouble with them is reported, and stops no repair."""

    def __init__(self, tools: ReconcileContext, look_again: LookAgain, kind: str, owner: Document) -> None:
        self._tools, self._look_again, self._kind, self._owner = tools, look_again, kind, owner
        self.failure = ""

    async def keep(
        self,
        shields: Sequence[PdbSpec],
        blueprint: ValidRoleSetSpec,
        rolesets: Sequence[Document],
        before: Status,
    ) -> Condition | None:
        stored = before.condition(DISRUPTION_ALLOWED)
        if self._tools.caches.outage.doubted and self._tools.caches.budgets.of(self._owner):
            return stored  # Groups that only seem to be down keep their protection.
        try:
            for shield in shields:
                await self._write(shield)
            await self._drop_others(shields)
        except KubeError as error:
            self.failure = f"the PodDisruptionBudget was not written: {error}"
            self._look_again(RETRY_SECONDS)
        said = pdb_condition(shields, self._rivals(shields, blueprint, rolesets), self.failure)
        if (
            said
            and said.reason in (OVERLAP, "Failure")
            and (stored is None or stored.message != said.message)
        ):
            self._tools.events.warning(
                self._kind, self._owner, f"DisruptionBudget{said.reason}", said.message
            )
        return said

    def enforces(self, shield: PdbSpec) -> bool:
        present = self._present(shield)
        status = as_json(present.status) if present and not self.failure else {}
        return (
            present is not None
            and status.get("observedGeneration") == present.generation
            and not status.get("disruptedPods")
            and status.get("currentHealthy", 0) >= shield.healthy
        )

    def _present(self, shield: PdbSpec) -> Document | None:
        """An adopted budget keeps the name that its first owner gave it."""
        name = budget_name(self._owner, shield.role)
        found = [
            each
            for each in self._tools.caches.budgets.of(self._owner)
            if each.name == name
            or (each.labels.get(keys.ROLE_NAME, "") == shield.role and not each.terminating)
        ]
        return min(found, key=lambda each: (each.name != name, each.name), default=None)

    async def _write(self, shield: PdbSpec) -> None:
        tools, owner = self._tools, self._owner
        body = disruption_budget(self._kind, owner, shield.role, shield.selector, shield.min_available)
        if (present := self._present(shield)) is None:
            await tools.writer.create(DISRUPTION_BUDGETS, body)
            message = f"created PodDisruptionBudget {body['metadata']['name']}"
            tools.events.normal(self._kind, owner, "DisruptionBudgetSynced", message)
        elif as_json(present.spec) != body["spec"]:
            replacement = {"op": "add", "path": "/spec", "value": body["spec"]}
            await tools.writer.edit(DISRUPTION_BUDGETS, present, [replacement])

    async def _drop_others(self, shields: Sequence[PdbSpec]) -> None:
        wanted = {present.name for each in shields if (present := self._present(each))}
        for budget in self._tools.caches.budgets.of(self._owner):
            if budget.name not in wanted and not budget.terminating:
                with suppress(Frozen):
                    await self._tools.writer.delete(DISRUPTION_BUDGETS, budget)

    def _rivals(
        self, shields: Sequence[PdbSpec], blueprint: ValidRoleSetSpec, rolesets: Sequence[Document]
    ) -> list[str]:
        foreign = self._tools.caches.foreign_budgets() if shields else []
        nearby = {each.name: each for each in foreign if each.namespace == self._owner.namespace}
        covered = {each.role for each in shields}
        roles = [role for role in blueprint.roles.values() if covered & {"", role.name}]
        rivals = []
        for name, budget in sorted(nearby.items()):
            # RoleSets differ in little but their names.
            samples = rolesets if keys.ROLESET_NAME.encode() in budget.spec else rolesets[:1]
            pods = (labels for each in samples for role in roles for labels in pod_labels(each, role))
            selector = as_json(budget.spec).get("selector")
            if any(selects(selector, labels) for labels in pods):
                rivals.append(name)
        return rivals
