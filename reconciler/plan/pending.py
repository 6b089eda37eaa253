"""What the planners would go on to do, were no budget, update order or freeze to hold them up.

A dry run never sees a replica become ready, so it asks this for the rest of each rollout.
"""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from reconciler.api.models.budget import Budget
from reconciler.api.models.parse import service_status
from reconciler.api.views import Document, RevisionView, decode_revision
from reconciler.plan.conditions import Reason
from reconciler.plan.roleset.plan import RoleSetSteps, plan_roleset
from reconciler.plan.roleset.snapshot import Snapshot
from reconciler.plan.roleset.status_summary import summary_of
from reconciler.plan.stormservice.partition import resolve_revisions
from reconciler.plan.stormservice.plan import ServiceSteps, plan_service
from reconciler.plan.stormservice.relocation import successors_of
from reconciler.plan.stormservice.revisions import matching, number_for
from reconciler.plan.stormservice.snapshot import ObservedService
from reconciler.render.service import controller_revision
from reconciler.render.specs import ValidRole, ValidRoleSetSpec, ValidServiceSpec, read_service


def pending_in_service(
    owner: Document, rolesets: Sequence[Document], stored: Sequence[RevisionView]
) -> ServiceSteps:
    """A pause and a partition still hold, since only an edit lifts them."""
    service, status = read_service(owner.spec), service_status(owner.status)
    service.budget  # noqa: B018
    update = matching(service.template, stored, status.update_revision)
    update = update or _unrecorded(owner, service, number_for(None, stored))
    revisions = resolve_revisions(service, status, update, stored, rolesets)
    strategy = service.spec.update_strategy.model_copy(update={"max_surge": 0, "max_unavailable": "100%"})
    spec = service.spec.model_copy(update={"update_strategy": strategy})
    observed = ObservedService(owner, ValidServiceSpec(spec, service.template), status, revisions, rolesets)
    steps = plan_service(observed, {}, may_roll=True)
    succeeded = successors_of(rolesets)
    stranded = {each.name for each in rolesets if summary_of(each.status).stranding == Reason.MOVING}
    moving = (each for each in rolesets if each.name in succeeded or each.name in stranded)
    return replace(steps, delete=(*steps.delete, *moving))


def _unrecorded(owner: Document, service: ValidServiceSpec, number: int) -> RevisionView:
    """The revision that a template would get, which no reconcile has got as far as recording."""
    body = controller_revision(owner, service.template, number, 0)
    body["metadata"] |= {"uid": "", "resourceVersion": "0"}
    return decode_revision(msgspec.json.encode(body))


def pending_in_roleset(spec: ValidRoleSetSpec, snapshot: Snapshot) -> RoleSetSteps:
    parallel = spec.spec.model_copy(update={"update_strategy": "Parallel"})
    roles = {name: _unlimited(role) for name, role in spec.roles.items()}
    return plan_roleset(ValidRoleSetSpec(parallel, roles), snapshot)


def _unlimited(role: ValidRole) -> ValidRole:
    """A role that may have none unavailable is replaced, and must not seem fit for an update in place."""
    spec, desired = role.spec, role.budget.desired
    if role.budget.unavailable == 0:
        strategy = spec.update_strategy.model_copy(update={"type": "Recreate"})
        spec = spec.model_copy(update={"update_strategy": strategy})
    return replace(role, spec=spec, budget=Budget(desired, surge=0, unavailable=max(desired, 1)))
