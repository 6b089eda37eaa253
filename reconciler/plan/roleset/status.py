"""A RoleSet's status."""

from dataclasses import dataclass
from functools import lru_cache

from reconciler.api.models.statuses import Condition, RoleSetStatus, RoleStatus
from reconciler.api.views import Document, PodView, View, as_json
from reconciler.plan.conditions import condition, with_timestamps
from reconciler.plan.podset import is_whole
from reconciler.plan.roleset import in_place
from reconciler.plan.roleset.plan import Snapshot
from reconciler.plan.roleset.spec_warnings import spec_warning
from reconciler.plan.roleset.start_order import started_roles, waiting_condition, waiting_roles
from reconciler.render.affinity import has_term, pod_affinity_of
from reconciler.render.replicas import term_for
from reconciler.render.specs import ValidRole, ValidRoleSetSpec, podset_outline, read_podset


@dataclass(frozen=True)
class Placed:
    condition: Condition
    domains: dict[str, list[str]]


def role_status(role: ValidRole, seen: Snapshot) -> RoleStatus:
    replicas = ready = updated = updated_ready = 0
    for view, replica in seen.judged(role):
        if not (replica.leaving and isinstance(view, PodView)):
            replicas += 1
            ready += replica.ready
            if replica.updated and not replica.leaving and not in_place.in_progress(view):
                updated += 1
                updated_ready += replica.ready
    return _role_status(role.name, replicas, ready, updated, updated_ready)


@lru_cache(maxsize=1024)
def _role_status(name: str, replicas: int, ready: int, updated: int, updated_ready: int) -> RoleStatus:
    return RoleStatus(
        name=name,
        replicas=replicas,
        ready_replicas=ready,
        not_ready_replicas=replicas - ready,
        updated_replicas=updated,
        updated_ready_replicas=updated_ready,
    )


def _recounted(known: RoleStatus, seen: Snapshot) -> RoleStatus:
    ready = sum(
        view.ready if isinstance(view, PodView) else _is_whole(view, seen)
        for view in seen.by_role.get(known.name, ())
    )
    ready = min(ready, known.replicas)
    updated = min(ready, known.updated_ready_replicas)
    counts = {
        "ready_replicas": ready,
        "not_ready_replicas": known.replicas - ready,
        "updated_ready_replicas": updated,
    }
    return known.model_copy(update=counts)


def _is_whole(podset: View, seen: Snapshot) -> bool:
    return isinstance(podset, Document) and is_whole(
        podset_outline(podset.spec).pod_group_size, seen.members[podset.uid]
    )


def unready_roles(blueprint: ValidRoleSetSpec, roles: list[RoleStatus]) -> list[str]:
    return [
        f"{role.name} has {role.ready_replicas} of {desired} ready"
        for role in roles
        if role.ready_replicas < (desired := blueprint.roles[role.name].budget.desired)
    ]


def has_served(blueprint: ValidRoleSetSpec, seen: Snapshot) -> bool:
    """Whether every role has a replica that has been ready. Gateways route to pods, not to Ready groups."""
    return all(
        any(replica.has_been_ready for _, replica in seen.judged(role))
        for role in blueprint.roles.values()
        if role.budget.desired
    )


def group_status(
    generation: int,
    blueprint: ValidRoleSetSpec | None,
    seen: Snapshot,
    placed: Placed | None,
    failure: str,
    before: RoleSetStatus,
    now: str,
    stranded: Condition | None = None,
    budget: Condition | None = None,
) -> RoleSetStatus:
    """Without a valid spec there is nothing to count against, so Ready can only be lost."""
    begun = started_roles(blueprint, seen, before) if blueprint else before.started_roles
    roles, ready = before.roles, before.condition("Ready")
    if blueprint is not None:
        roles = [role_status(role, seen) for role in blueprint.roles.values()]
        short = unready_roles(blueprint, roles)
        ready = condition("Ready", not short, f"roleset is {'not ' if short else ''}ready", "; ".join(short))
    else:
        roles = [_recounted(role, seen) for role in roles]
        ready = None if any(role.not_ready_replicas for role in roles) else ready
    ready = ready or condition("Ready", False, "roleset is not ready", "the spec is not valid")
    started = before.has_been_ready or (ready.status == "True" and any(role.ready_replicas for role in roles))
    resized = before.resizing or (before.holds("Ready") and before.handled_generation != generation)
    served = {role.name for role in before.roles if role.ready_replicas}
    serving = (
        blueprint is not None
        and all(
            role.ready_replicas
            for role in roles
            if role.name in served and blueprint.roles[role.name].budget.desired
        )
        and any(role.ready_replicas for role in roles)
    )
    stage = "Resizing" if resized and serving and ready.status != "True" else "Started"
    conditions = (
        ready,
        condition("ReplicaFailure", True, "reconcile roleset error", failure) if failure else None,
        placed.condition if placed else None,
        waiting_condition(waiting_roles(blueprint, seen, before)) if blueprint else None,
        stranded,
        budget,
        spec_warning(blueprint.spec) if blueprint else None,
        condition("Reconciled", True, stage if started else "Starting", f"generation {generation}"),
    )
    return RoleSetStatus(
        roles=roles,
        observed_generation=generation,
        placement=placed.domains if placed else {},
        started_roles=begun,
        conditions=with_timestamps(conditions, before, now),
    )


def lacking_term(roleset: View, blueprint: ValidRoleSetSpec, seen: Snapshot) -> int:
    """How many live replicas were made without the present topology policy."""
    count = 0
    for role in blueprint.roles:
        term = term_for(roleset, blueprint, role)
        for view in seen.by_role.get(role, ()) if term else ():
            if isinstance(view, PodView) and view.active:
                affinity = as_json(view.pod_affinity)
            elif isinstance(view, Document) and not view.terminating:
                affinity = pod_affinity_of(read_podset(view.spec).template.get("spec", {}))
            else:
                continue
            count += term is not None and not has_term(affinity, term)
    return count
