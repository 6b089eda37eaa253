"""What a valid spec says that its author is unlikely to mean."""

from collections.abc import Sequence

from reconciler.api.models.specs import RoleSetSpec, StormServiceSpec
from reconciler.api.models.statuses import Condition
from reconciler.plan.conditions import Reason, Type, condition


def spec_warning(spec: RoleSetSpec, standalone: bool = False) -> Condition | None:
    """A RoleSet's SpecWarning condition."""
    return combined(spec_warnings(spec, standalone))


def combined(warnings: Sequence[Condition]) -> Condition | None:
    """One condition with all their messages, and the reason of the first."""
    if not warnings:
        return None
    return condition(Type.SPEC_WARNING, True, warnings[0].reason, "; ".join(w.message for w in warnings))


def spec_warnings(spec: RoleSetSpec, standalone: bool = False) -> list[Condition]:
    scaled = sorted(name for name, options in spec.role_options.items() if options.scaler)
    return _warnings(
        (Reason.REPLICAS_NOT_SET, _replicas_not_set(spec, () if standalone else scaled)),
        (Reason.SCALER_IGNORED, _scaler_ignored(scaled) if standalone else ""),
        (Reason.FIXED_NAMES, _fixed_names(spec, standalone)),
    )


def service_warnings(spec: StormServiceSpec) -> list[Condition]:
    return spec_warnings(spec.template.spec) + _warnings((Reason.BUDGET_IGNORED, _budget_ignored(spec)))


def _warnings(*found: tuple[str, str]) -> list[Condition]:
    return [condition(Type.SPEC_WARNING, True, reason, message) for reason, message in found if message]


def _replicas_not_set(spec: RoleSetSpec, scaled: Sequence[str]) -> str:
    """A count is left out for an autoscaler to set, but until one does, the role has no pods."""
    unset = (role.name for role in spec.roles if "replicas" not in role.model_fields_set)
    problems = "; ".join(f"role {name} sets no replicas, so it has 0" for name in unset if name not in scaled)
    return problems and f"{problems}; set it, or have an autoscaler do so"


def _scaler_ignored(scaled: Sequence[str]) -> str:
    if not scaled:
        return ""
    problem = f"scaler has no effect on {_roles(scaled)}, since this RoleSet has no StormService"
    return f"{problem}; set the role's replicas, or run it as a StormService"


def _fixed_names(spec: RoleSetSpec, standalone: bool) -> str:
    fixed = [
        role.name
        for role in spec.roles
        if (options := spec.role_options.get(role.name))
        and options.pod_replacement_policy == "TerminationStarted"
        and (role.stateful or role.pod_group_size > 1)
    ]
    if not fixed:
        return ""
    problem = (
        f"TerminationStarted cannot replace the pods of {_roles(fixed)} early, since their names are fixed"
    )
    if standalone:
        return f"{problem}; remove podReplacementPolicy"
    return (
        f"{problem}; it counts only toward replacing whole RoleSets early, which is the default when every "
        "role has it, and which the service's own podReplacementPolicy also sets"
    )


def _budget_ignored(spec: StormServiceSpec) -> str:
    strategy = spec.update_strategy
    budgets = {"maxSurge": strategy.max_surge, "maxUnavailable": strategy.max_unavailable}
    written = [name for name, value in budgets.items() if value is not None]
    if not written or not spec.updates_in_place:
        return ""
    problem = f"updateStrategy.{' and '.join(written)} {'has' if len(written) == 1 else 'have'} no effect"
    fix = "the budgets in each role's updateStrategy limit a rollout"
    if spec.mode == "Pooled":
        return f"{problem} in mode Pooled, which updates in place; {fix}"
    return (
        f"{problem} under InPlaceUpdate, which rolls all RoleSets at once; {fix} within each, and a "
        "partition or RollingUpdate limits how many RoleSets roll"
    )


def _roles(names: Sequence[str]) -> str:
    return f"role{'s' * (len(names) > 1)} {', '.join(names)}"
