"""Disruption budgets that count whole groups, although Kubernetes counts pods.

A budget selects, by name, only the groups that are whole, and asks for all their pods but one for each
group that may still go. One eviction so spends one unit, and the group then drops out of the selector and
evicts freely. Statuses lag, but Kubernetes counts the pods itself, so a stale budget only refuses more.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.models.parse import podset_status
from reconciler.api.models.statuses import Condition
from reconciler.api.views import Document, as_json
from reconciler.plan.conditions import Reason, Type, condition
from reconciler.plan.roleset.snapshot import spec_if_valid
from reconciler.plan.roleset.status_summary import StatusSummary, summary_of
from reconciler.render.scaler import scaled_roles_of
from reconciler.render.specs import ValidRole, ValidRoleSetSpec, ValidServiceSpec, pod_count, podset_outline


@dataclass(frozen=True)
class PdbSpec:
    """What one PodDisruptionBudget should say."""

    # Empty for the budget of a whole service.
    role: str
    # None selects no pod.
    selector: Json | None
    min_available: int
    # In RoleSets, or in the role's replicas: how many may go now, and how many there should be.
    allowed: int
    desired: int
    # The selected pods that are ready, if the statuses are up to date.
    healthy: int = 0

    def __str__(self) -> str:
        units = f"replicas of {self.role}" if self.role else "RoleSets"
        return f"{self.allowed} of {self.desired} {units} may be evicted"


def service_pdb(
    name: str,
    service: ValidServiceSpec,
    rolesets: Iterable[Document],
    going: Container[str],
    changing: Container[str],
) -> PdbSpec:
    """`going` and `changing` name those about to be deleted and rewritten. Both count as down already."""
    whole: dict[str, int] = {}
    staying = set[str]()
    # Those that serve while they roll or resize, each with the most pods that it could come to have.
    upper_bounds: dict[str, int] = {}
    healthy: dict[str, int] = {}
    for roleset, spec in _with_specs(rolesets):
        summary = summary_of(roleset.status)
        staying |= {roleset.name} if _stays(roleset, going) else set()
        healthy[roleset.name] = _pods(spec, {role.name: role.ready_replicas for role in summary.roles})
        if roleset.name not in changing and _serves_and_cannot_grow(roleset, summary):
            whole[roleset.name] = healthy[roleset.name]
        elif roleset.name in changing or _is_changing(roleset, spec, summary):
            if summary.has_been_ready:
                counted = _pods(spec, {role.name: role.replicas for role in summary.roles})
                upper_bounds[roleset.name] = counted + _ceiling(spec) + _ceiling(service.template.valid_spec)
        elif summary.ready:
            whole[roleset.name] = pod_count(spec.spec)
    desired = service.budget.desired
    spare = len(staying & whole.keys()) - max(desired - (service.tolerance or 0), 0)
    # An update in place changes every group at once, which must not leave them all unprotected.
    selected = whole | upper_bounds if spare < 0 else whole
    selector, allowed = _selector({keys.SERVICE_NAME: name}, keys.ROLESET_NAME, selected), max(spare, 0)
    min_available = max(sum(selected.values()) - allowed, 0)
    return PdbSpec("", selector, min_available, allowed, desired, sum(healthy[each] for each in selected))


def pdb_roles(service: ValidServiceSpec, rolesets: Iterable[Document]) -> list[ValidRole]:
    """The roles with a budget: the template's, and dropped ones that an earlier revision still runs."""
    if not service.pdb_roles:
        return []
    known = service.template.valid_spec.roles
    dropped = {r.name: r for _, each in _with_specs(rolesets) for r in each.pdb_roles if r.name not in known}
    return [*service.pdb_roles, *(dropped[name] for name in sorted(dropped))]


def role_pdb(
    role: ValidRole,
    labels: Mapping[str, str],
    roleset_count: int,
    rolesets: Iterable[Document],
    podsets: Iterable[Document],
    going: Container[str] = (),
) -> PdbSpec:
    """Over `roleset_count` RoleSets, whose pods have `labels`. A missing one counts at the size of `role`."""
    present = _with_specs(rolesets)
    forms = [each.roles[role.name] for _, each in present if role.name in each.roles]
    sizes = sorted((each.budget.desired for each in forms), reverse=True)[:roleset_count]
    scaled = any(role.name in scaled_roles_of(each) for each, _ in present)
    desired = sum(sizes) + (min(sizes, default=0) if scaled else role.budget.desired) * max(
        roleset_count - len(present), 0
    )
    floor, labels = max(desired - (role.tolerance(desired) or 0), 0), {**labels, keys.ROLE_NAME: role.name}
    if any(each.grouped != role.grouped for each in forms):
        # No one count of pods stands for replicas of both forms, so none may go until one form is left.
        most = sum(map(_most_pods, forms)) + roleset_count * _most_pods(role)
        return PdbSpec(role.name, {"matchLabels": labels}, most, 0, desired)
    if not role.grouped:
        ready = 0
        for roleset, _ in present:
            own = [each for each in summary_of(roleset.status).roles if each.name == role.name]
            # To Kubernetes, a pod that drains is as ready as any.
            serving, draining = sum(e.ready_replicas for e in own), sum(e.draining_replicas for e in own)
            ready += serving + draining
            floor += draining if _stays(roleset, going) else serving + draining
        return PdbSpec(role.name, {"matchLabels": labels}, floor, max(ready - floor, 0), desired, ready)
    stays = {roleset.uid: _stays(roleset, going) for roleset, _ in present}
    whole = [
        each
        for each in podsets
        if each.owner_uid in stays
        and each.labels.get(keys.ROLE_NAME) == role.name
        and not each.terminating
        and podset_status(each.status).phase == "Ready"
    ]
    kept = sum(
        stays[each.owner_uid] and not podset_status(each.status).holds(Type.DRAINING) for each in whole
    )
    spare = max(kept - floor, 0)
    pods = sum(podset_outline(each.spec).pod_group_size for each in whole)
    selector = _selector(labels, keys.PODSET_NAME, (each.name for each in whole))
    return PdbSpec(role.name, selector, pods - spare, spare, desired, pods)


def is_enforced(pdb: PdbSpec, stored: Document) -> bool:
    """Whether Kubernetes has caught up with the budget, and counts as many ready pods as the plan assumed."""
    status = as_json(stored.status)
    return (
        status.get("observedGeneration") == stored.generation
        and not status.get("disruptedPods")
        and status.get("currentHealthy", 0) >= pdb.healthy
    )


def pdb_condition(pdbs: Sequence[PdbSpec], rivals: Sequence[str], failure: str) -> Condition | None:
    """`rivals` names other budgets that select the same pods."""
    if failure:
        return condition(Type.DISRUPTION_ALLOWED, False, Reason.FAILURE, failure)
    if rivals:
        problem = f"PodDisruptionBudget {', '.join(rivals)} selects the same pods, so none can be evicted"
        message = f"{problem}; delete it, or disruptionTolerance"
        return condition(Type.DISRUPTION_ALLOWED, False, Reason.OVERLAP, message)
    if not pdbs:
        return None
    allowed = all(each.allowed or not each.desired for each in pdbs)
    reason = Reason.WITHIN_BUDGET if allowed else Reason.BUDGET_SPENT
    return condition(Type.DISRUPTION_ALLOWED, allowed, reason, "; ".join(map(str, pdbs)))


def _with_specs(rolesets: Iterable[Document]) -> list[tuple[Document, ValidRoleSetSpec]]:
    """One that is terminating, or whose size cannot be told, counts as down."""
    live = (each for each in rolesets if not each.terminating)
    return [(each, spec) for each in live if (spec := spec_if_valid(each.spec))]


def _stays(roleset: Document, going: Container[str]) -> bool:
    return roleset.name not in going and keys.DRAIN_REQUEST not in roleset.annotations


def _serves_and_cannot_grow(roleset: Document, summary: StatusSummary) -> bool:
    """Such a group is as whole as it can be. It loses the condition as soon as a new pod has a node."""
    return (
        summary.stranding == Reason.CANNOT_GROW
        and summary.handled_generation == roleset.generation
        and all(role.updated_replicas == role.replicas for role in summary.roles)
    )


def _is_changing(roleset: Document, spec: ValidRoleSetSpec, summary: StatusSummary) -> bool:
    """Whether it may have more ready pods than its spec says, or fewer through no fault."""
    return (
        summary.handled_generation != roleset.generation
        or summary.resizing
        or any(
            role.name not in spec.roles
            or role.draining_replicas
            or role.replicas > min(role.updated_replicas, spec.roles[role.name].budget.desired)
            for role in summary.roles
        )
    )


def _pods(spec: ValidRoleSetSpec, replicas: Mapping[str, int]) -> int:
    return sum(replicas.get(name, 0) * role.size for name, role in spec.roles.items())


def _ceiling(spec: ValidRoleSetSpec) -> int:
    return sum(map(_most_pods, spec.roles.values()))


def _most_pods(role: ValidRole) -> int:
    """However large `maxSurge` is, a rollout adds no more than one replica for each that is desired."""
    return min(role.budget.ceiling, 2 * role.budget.desired) * role.size


def _selector(labels: Mapping[str, str], key: str, names: Iterable[str]) -> Json | None:
    expression = {"key": key, "operator": "In", "values": sorted(names)}
    return {"matchLabels": dict(labels), "matchExpressions": [expression]} if expression["values"] else None
