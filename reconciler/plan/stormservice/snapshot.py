"""A StormService and its RoleSets at one moment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from reconciler.api.models.statuses import StormServiceStatus
from reconciler.api.views import Document
from reconciler.plan.stormservice.revisions import Revisions
from reconciler.render.specs import ValidRole, ValidServiceSpec


@dataclass(frozen=True)
class ObservedService:
    """What one reconcile has observed: the object, its parsed spec and stored status, and its children."""

    owner: Document
    service: ValidServiceSpec
    status: StormServiceStatus
    revisions: Revisions
    rolesets: Sequence[Document]
    # By RoleSet, the sum of its pods' deletion costs. It is read only when there is a choice to make.
    pod_costs: Mapping[str, int] = field(default_factory=dict)
    # By role, the counts over the whole service that RoleScalers hold.
    totals: Mapping[str, int] = field(default_factory=dict)

    def share(self, role: ValidRole) -> int:
        """The most replicas that the role should have in one RoleSet."""
        total = self.totals.get(role.name)
        return role.budget.desired if total is None else -(-total // max(self.service.budget.desired, 1))


class Health(NamedTuple):
    """A RoleSet's readiness by its pods, which its status follows with a delay."""

    ready: bool = False
    # Whether every role has a replica that has been ready.
    has_served: bool = False
