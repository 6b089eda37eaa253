"""Start orders that could never finish."""

from graphlib import CycleError, TopologicalSorter

from reconciler.api.errors import InvalidSpec
from reconciler.api.models.specs import RoleSetSpec


def check_start_order(spec: RoleSetSpec, path: str) -> None:
    after = {name: each.starts_after for name, each in sorted(spec.role_options.items()) if each.starts_after}
    if not after:
        return
    known = [role.name for role in spec.roles]
    for name, earlier in after.items():
        for position, other in enumerate(earlier):
            if other not in known:
                field = f"{path}.roleOptions.{name}.startsAfter[{position}]"
                raise InvalidSpec(
                    field, f"names {other!r}, which is no role", f"use one of {', '.join(known)}"
                )
    try:
        TopologicalSorter(after).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        field = f"{path}.roleOptions.{cycle[0]}.startsAfter"
        raise InvalidSpec(
            field, f"makes a cycle ({' after '.join(cycle)})", "let one of them go first"
        ) from None
    _check_gang(spec, set(after), path)


def _check_gang(spec: RoleSetSpec, later: set[str], path: str) -> None:
    """A gang scheduler would hold the first roles until the later ones exist."""
    first = sum(max(role.replicas, 0) * role.pod_group_size for role in spec.roles if role.name not in later)
    for kind, gang in (spec.scheduling_strategy.to_json() if spec.scheduling_strategy else {}).items():
        here, remedy = f"{path}.schedulingStrategy.{kind}", "count only the roles without startsAfter"
        if gang.get("minMember", 0) > first:
            problem = f"is {gang['minMember']}, but startsAfter lets only {first} pods start first"
            raise InvalidSpec(f"{here}.minMember", problem, remedy)
        for name in sorted(later):
            if gang.get("minTaskMember", {}).get(name):
                raise InvalidSpec(f"{here}.minTaskMember.{name}", "awaits a role with startsAfter", remedy)
