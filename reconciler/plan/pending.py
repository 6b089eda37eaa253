"""What the planners would go on to do, were no budget, turn or brake to hold them up.

A dry run never sees a replica become ready, so it asks this for the rest of each rollout.
"""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from reconciler.api import keys
from reconciler.api.models.budget import Budget
from reconciler.api.models.parse import service_status
from reconciler.api.views import Document, RevisionView, decode_revision
from reconciler.plan.roleset import node_loss
from reconciler.plan.roleset.plan import GroupSteps, Snapshot, plan_group
from reconciler.plan.roleset.status_summary import summary_of
from reconciler.plan.stormservice import revisions
from reconciler.plan.stormservice.partition import recorded_shares, with_shares
from reconciler.plan.stormservice.plan import ServiceSteps, plan_service
from reconciler.plan.stormservice.relocation import present
from reconciler.render.service import controller_revision
from reconciler.render.specs import ValidRole, ValidRoleSetSpec, ValidServiceSpec, read_service


def pending_in_service(
    owner: Document, rolesets: Sequence[Document], stored: Sequence[RevisionView]
) -> ServiceSteps:
    """A pause and a partition still hold, since only an edit lifts them."""
    service, status = read_service(owner.spec), service_status(owner.status)
    service.budget  # noqa: B018
    update = revisions.matching(service.template, stored, status.update_revision)
    update = update or _unrecorded(owner, service, revisions.number_for(None, stored))
    lineage = revisions.revisions_of(
        service.template, update, stored, present(rolesets), status.current_revision, service.partitioned
    )
    lineage = with_shares(
        service, lineage, present(rolesets), recorded_shares(service, status), status.replicas
    )
    strategy = service.spec.update_strategy.model_copy(update={"max_surge": 0, "max_unavailable": "100%"})
    unlimited = ValidServiceSpec(
        service.spec.model_copy(update={"update_strategy": strategy}), service.template
    )
    steps = plan_service(unlimited, rolesets, lineage, status)
    succeeded = {each.annotations.get(keys.SUCCEEDS) for each in rolesets if not each.terminating}
    steps.delete += [
        each
        for each in rolesets
        if each.name in succeeded or summary_of(each.status).stranding == node_loss.MOVING
    ]
    return steps


def _unrecorded(owner: Document, service: ValidServiceSpec, number: int) -> RevisionView:
    """The revision that a template would get, which no pass has got as far as recording."""
    body = controller_revision(owner, service.template, number, 0)
    body["metadata"] |= {"uid": "", "resourceVersion": "0"}
    return decode_revision(msgspec.json.encode(body))


def pending_in_group(blueprint: ValidRoleSetSpec, seen: Snapshot) -> GroupSteps:
    spec = blueprint.spec.model_copy(update={"update_strategy": "Parallel"})
    return plan_group(
        ValidRoleSetSpec(spec, {name: _unlimited(role) for name, role in blueprint.roles.items()}), seen
    )


def _unlimited(role: ValidRole) -> ValidRole:
    """A role that may have none unavailable is replaced, and must not now seem fit for an update in place."""
    spec, desired = role.spec, role.budget.desired
    if role.budget.unavailable == 0:
        strategy = spec.update_strategy.model_copy(update={"type": "Recreate"})
        spec = spec.model_copy(update={"update_strategy": strategy})
    return replace(role, spec=spec, budget=Budget(desired, surge=0, unavailable=max(desired, 1)))
