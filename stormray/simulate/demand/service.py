"""A StormService in a replay: its groups, and the production planner that says which come and go."""

from dataclasses import replace
from functools import partial

from msgspec import structs

from reconciler.api import keys
from reconciler.api.models.statuses import StormServiceStatus
from reconciler.api.pins import PlacementDefaults
from reconciler.api.placement import ScaleInRequest
from reconciler.placement.engine import Engine
from reconciler.plan.deletion_safety import Limits, safe_service_steps
from reconciler.plan.stormservice.metadata import metadata_repairs
from reconciler.plan.stormservice.placement_request import service_request
from reconciler.plan.stormservice.plan import NO_ORDERS, ServiceSteps
from reconciler.plan.stormservice.revisions import Revisions
from reconciler.plan.stormservice.snapshot import Health, ObservedService
from reconciler.render.service import Revision
from stormray.simulate.demand.groups import Group, Template
from stormray.simulate.demand.history import scaled
from stormray.simulate.demand.ledger import Account
from stormray.simulate.virtual.services import with_choice
from stormray.simulate.workloads import Workload

_NO_STATUS = StormServiceStatus()


class Service:
    """One service, whose template never changes."""

    def __init__(
        self, workload: Workload, template: Template, defaults: PlacementDefaults, gpus: int
    ) -> None:
        """`gpus` are those of one group."""
        assert workload.service is not None
        self.owner, self.template, self._defaults = workload.document, template, defaults
        self._spec = workload.service
        revision = Revision(self.owner.name, 1, self._spec.template)
        self._revisions = Revisions(revision, revision, {revision.name: revision})
        self.groups: dict[str, Group] = {}
        self.account = Account(*template.key, gpus, wanted=workload.groups)

    def scale(self, replicas: int) -> None:
        self._spec, self.account.wanted = scaled(self._spec, replicas), replicas

    def plan(self, engine: Engine, now: float) -> ServiceSteps:
        """One reconcile, up to its writes."""
        observed, health = self._observed(), dict[str, Health]()
        request = service_request(observed, self._defaults, frozen=False, may_roll=True)
        decision = engine.decide_service(request, now) if request else NO_ORDERS
        limits, plan = (
            Limits(request=request, decision=decision),
            partial(safe_service_steps, observed, health),
        )

        def choose(asked: ScaleInRequest) -> tuple[str, ...] | None:
            return engine.cull(asked, now)

        # No status lags here, so what the pods of these would show is known.
        for name, group in self.groups.items():
            if not group.ready:
                health[name] = Health(False, group.has_been_ready)
        while (steps := with_choice("RoleSet", self.owner, plan, limits, choose)).unverified:
            health |= {each.name: Health(True, True) for each in steps.unverified}
        return steps

    def count_waiting(self) -> None:
        """A group and its successor stand for one wanted group."""
        placed = {name for name, each in self.groups.items() if each.waiting_since is None}
        pairs = sum([self.groups[name].roleset.annotations.get(keys.SUCCEEDS) in placed for name in placed])
        self.account.waiting = max(self.account.wanted - len(placed) + pairs, 0)

    def _observed(self) -> ObservedService:
        rolesets = [each.roleset for each in self.groups.values()]
        observed = ObservedService(self.owner, self._spec, _NO_STATUS, self._revisions, rolesets)
        # Only these two annotations can drift, and looking costs as much as planning.
        starting = (each.roleset for each in self.groups.values() if not each.has_been_ready)
        if keys.SERVICE_REPLICAS not in self.template.roleset.annotations and not any(
            keys.SUCCEEDS in each.annotations for each in starting
        ):
            return observed
        for roleset, _, changes in metadata_repairs(observed, may_roll=True):
            annotations = {key: value for key, value in (roleset.annotations | changes).items() if value}
            self.groups[roleset.name].roleset = structs.replace(roleset, annotations=annotations)
        return replace(observed, rolesets=[each.roleset for each in self.groups.values()])
