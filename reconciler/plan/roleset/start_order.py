"""Which roles must not start yet. Only a first start waits, so a later failure holds nothing up."""

from functools import cache

from reconciler.api.models.statuses import Condition, RoleSetStatus
from reconciler.plan.conditions import Reason, Type, condition
from reconciler.plan.roleset.snapshot import Snapshot
from reconciler.render.specs import ValidRoleSetSpec


def started_roles(spec: ValidRoleSetSpec, snapshot: Snapshot, before: RoleSetStatus) -> list[str]:
    """The status remembers a role whose replicas have all been lost."""
    ordered = (role.name for role in spec.ordered)
    return [name for name in ordered if name in before.started_roles or name in snapshot.by_role]


def waiting_roles(spec: ValidRoleSetSpec, snapshot: Snapshot, before: RoleSetStatus) -> dict[str, list[str]]:
    """Each with the roles that it still waits for."""
    if not spec.ordered:
        return {}
    started = started_roles(spec, snapshot, before)

    @cache
    def awaited(name: str) -> list[str]:
        earlier = () if name in started else spec.roles[name].starts_after
        # A role without replicas is ready at once, but not before those that it follows.
        return [other for other in earlier if awaited(other) or not is_ready(other)]

    def is_ready(name: str) -> bool:
        role = spec.roles[name]
        return sum(replica.ready for _, replica in snapshot.replicas(role)) >= role.budget.desired

    wanted = (role.name for role in spec.ordered if role.budget.desired)
    return {name: awaited(name) for name in wanted if awaited(name)}


def waiting_condition(waiting: dict[str, list[str]]) -> Condition | None:
    message = "; ".join(f"{name} starts after {', '.join(earlier)}" for name, earlier in waiting.items())
    return condition(Type.WAITING, True, Reason.STARTS_AFTER, message) if waiting else None
