"""What a valid spec says that its author is unlikely to mean."""

from reconciler.api.models.specs import RoleSetSpec
from reconciler.api.models.statuses import Condition
from reconciler.plan.conditions import Reason, Type, condition


def spec_warning(spec: RoleSetSpec) -> Condition | None:
    """A count is left out for an autoscaler to set, but until one does, the role has no pods."""
    unset = (role.name for role in spec.roles if "replicas" not in role.model_fields_set)
    problems = "; ".join(f"role {name} sets no replicas, so it has 0" for name in unset)
    message = f"{problems}; set it, or have an autoscaler do so"
    return condition(Type.SPEC_WARNING, True, Reason.REPLICAS_NOT_SET, message) if problems else None
