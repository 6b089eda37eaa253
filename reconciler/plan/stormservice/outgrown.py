"""RoleSets that serve, and whose RoleScaler asks for more than their domain holds.

A replacement must be placed at its whole share, which has just failed to fit. So a rollout that deleted such
a RoleSet first could leave it down for as long as the autoscaler wants that count.
"""

from dataclasses import replace

from reconciler.api import keys
from reconciler.api.views import Document
from reconciler.plan.conditions import Reason
from reconciler.plan.roleset.status_summary import summary_of
from reconciler.plan.stormservice.plan import ServiceSteps, is_ready
from reconciler.plan.stormservice.snapshot import ObservedService


def is_outgrown(roleset: Document) -> bool:
    return (
        keys.SCALED_ROLES in roleset.annotations
        and not roleset.terminating
        and summary_of(roleset.status).stranding == Reason.CANNOT_GROW
    )


def sparing_outgrown(steps: ServiceSteps, observed: ObservedService) -> ServiceSteps:
    """The steps in which a rollout deletes such a RoleSet only if the desired count of others serve."""
    outgrown = [
        each.name for each in steps.delete if steps.causes.get(each.name) == "Rollout" and is_outgrown(each)
    ]
    if not outgrown:
        return steps
    others = {each.name for each in steps.delete}.difference(outgrown)
    serving = sum(
        (is_ready(each) or is_outgrown(each)) and each.name not in others for each in observed.rolesets
    )
    spared = outgrown[max(serving - observed.service.budget.desired, 0) :]
    return replace(steps, delete=tuple(each for each in steps.delete if each.name not in spared))
