"""The spec and status of a RoleScaler."""

from typing import Annotated

from pydantic import Field

from reconciler.api.models.fields import Int32, Int64, Model, stored_default
from reconciler.api.models.statuses import Status


class RoleScalerSpec(Model):
    """The spec of a RoleScaler: the count of one role of a StormService, for an autoscaler to set."""

    replicas: Annotated[Int32, Field(ge=0)] = stored_default(0)
    """The role's replicas over the whole service. Its RoleSets share them evenly. When the service itself is
    scaled, this changes so that each RoleSet keeps its count."""


class RoleScalerStatus(Status):
    """The status of a RoleScaler."""

    observed_generation: Int64 = 0
    """The generation that this status describes."""
    replicas: Int32
    """The role's replicas in all of the service's RoleSets, terminating RoleSets aside."""
    ready_replicas: Int32
    """Those that are ready and not draining."""
    selector: str = ""
    """The label selector of /scale, which matches one pod of each replica."""
