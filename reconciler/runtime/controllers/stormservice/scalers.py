"""Keeping a StormService's RoleScalers, and reading their counts."""

from contextlib import suppress
from dataclasses import replace

from reconciler.api import keys
from reconciler.api.models.parse import scaler_status as stored_status
from reconciler.api.models.statuses import Condition
from reconciler.api.views import Document, as_json, decode_document
from reconciler.kube.errors import KubeError
from reconciler.kube.events import timestamp
from reconciler.kube.resources import ROLESCALERS
from reconciler.plan.conditions import Reason, Type, condition
from reconciler.plan.stormservice import scaling
from reconciler.plan.stormservice.snapshot import ObservedService
from reconciler.render.scaler import role_scaler, scaler_name
from reconciler.render.specs import ValidRole
from reconciler.runtime.access.freeze import Frozen
from reconciler.runtime.access.status_writer import StatusWriter, with_condition
from reconciler.runtime.controllers.context import ReconcileContext, RequeueAfter
from reconciler.runtime.controllers.stormservice.status import KIND

RETRY_SECONDS = 5.0
_INSTALL = "the cluster has no CRD rolescalers.stormray.dev; apply manifests/crds/rolescalers.yaml"
_GRANT = "the controller may not list rolescalers.stormray.dev; apply manifests/base/rbac.yaml"


class Scalers:
    """The RoleScalers of one service. Trouble with them is reported, and changes no count."""

    def __init__(self, ctx: ReconcileContext, requeue_after: RequeueAfter) -> None:
        self._ctx, self._requeue_after = ctx, requeue_after
        self._statuses = StatusWriter(ctx.writer, requeue_after)
        # By role, why its scaler's count is not being used.
        self._problems: dict[str, Condition] = {}

    @property
    def condition(self) -> Condition | None:
        return next(iter(self._problems.values()), None)

    async def sync(self, observed: ObservedService) -> ObservedService:
        """Creates, corrects and deletes them, and returns `observed` with their counts."""
        roles, totals = observed.service.scaled_roles, dict[str, int]()
        self._problems = {}
        for role in roles:
            total = await self._count(observed, role)
            if total is not None and (
                excess := scaling.excess(observed.service, totals | {role.name: total})
            ):
                self._fail(
                    role,
                    Reason.FAILURE,
                    f"RoleScaler {scaler_name(observed.owner.name, role.name)}: {excess}",
                )
                total = scaling.running_count(observed, role)
            if (
                total := scaling.count_without_scaler(observed, role) if total is None else total
            ) is not None:
                totals[role.name] = total
        if (problem := self.condition) and not observed.status.condition(Type.SCALABLE):
            self._ctx.events.warning(KIND, observed.owner, "ScalerUnavailable", problem.message)
        wanted = {scaler_name(observed.owner.name, role.name) for role in roles}
        for scaler in self._owned(observed.owner):
            if scaler.name not in wanted and not scaler.terminating:
                with suppress(Frozen):
                    await self._ctx.writer.delete(ROLESCALERS, scaler)
        return replace(observed, totals=totals) if totals else observed

    async def report(self, observed: ObservedService) -> None:
        owned = {each.name: each for each in self._owned(observed.owner)}
        self._statuses.keep_only({each.uid for each in owned.values()})
        for role in observed.service.scaled_roles:
            scaler, problem = (
                owned.get(scaler_name(observed.owner.name, role.name)),
                self._problems.get(role.name),
            )
            # A count that has changed since `sync` brings another reconcile.
            if scaler and (problem or as_json(scaler.spec).get("replicas") == observed.totals.get(role.name)):
                before, why = stored_status(scaler.status), problem.message if problem else ""
                status = scaling.scaler_status(observed, role, scaler, why, before, timestamp())
                urgent = before.observed_generation != scaler.generation
                await self._statuses.write(ROLESCALERS, scaler, stored_status, status, urgent)

    async def report_invalid(self, owner: Document) -> None:
        why = f"StormService {owner.name} is not valid, so this count is not being used"
        for scaler in self._owned(owner):
            status = with_condition(
                stored_status(scaler.status), condition(Type.READY, False, Reason.FAILURE, why)
            )
            await self._statuses.write(ROLESCALERS, scaler, stored_status, status, urgent=True)

    def _owned(self, owner: Document) -> list[Document]:
        cache = self._ctx.scalers.cache
        return cache.of(owner) if cache else []

    async def _count(self, observed: ObservedService, role: ValidRole) -> int | None:
        cache = self._ctx.scalers.cache
        if cache is None or cache.informer.is_refused:
            self._fail(role, Reason.NOT_INSTALLED, _GRANT if cache else _INSTALL)
            return None
        try:
            return await self._keep(observed, role)
        except KubeError as error:
            self._fail(role, Reason.FAILURE, str(error))
            return None

    async def _keep(self, observed: ObservedService, role: ValidRole) -> int:
        owner, writer = observed.owner, self._ctx.writer
        name = scaler_name(owner.name, role.name)
        if (scaler := next((each for each in self._owned(owner) if each.name == name), None)) is None:
            rolesets = max(observed.service.budget.desired, 1)
            body = role_scaler(owner, role.name, scaling.running_count(observed, role), rolesets)
            scaler = decode_document(await writer.create(ROLESCALERS, body))
        total, rolesets = scaling.scaler_count(observed, role, scaler)
        if (total, str(rolesets)) != (
            as_json(scaler.spec).get("replicas"),
            scaler.annotations.get(keys.SCALED_FOR),
        ):
            patch = {
                "metadata": {"annotations": {keys.SCALED_FOR: str(rolesets)}},
                "spec": {"replicas": total},
            }
            await writer.patch(ROLESCALERS, scaler, patch, unchanged=True)
        return total

    def _fail(self, role: ValidRole, reason: str, why: str) -> None:
        self._problems[role.name] = condition(
            Type.SCALABLE, False, reason, f"role {role.name} is not scaled: {why}"
        )
        self._requeue_after(RETRY_SECONDS)
