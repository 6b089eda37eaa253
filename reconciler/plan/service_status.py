"""A StormService's status."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from reconciler.api import keys
from reconciler.api.errors import InvalidSpec
from reconciler.api.parse import roleset_status
from reconciler.api.statuses import Condition, PlacementCounts, RoleStatus, StormServiceStatus
from reconciler.api.views import Document, View
from reconciler.plan.conditions import condition, stamped
from reconciler.plan.losses import STRANDED
from reconciler.plan.service import is_ready
from reconciler.render.blueprint import Service, read_roleset
from reconciler.render.metadata import revision_of


def counted(
    owner: View, rolesets: Sequence[Document], current: str, update: str, collisions: int
) -> StormServiceStatus:
    """The status without its conditions."""
    roles: dict[str, Counter[str]] = defaultdict(Counter)
    placement: Counter[str] = Counter()
    updated = updated_ready = 0
    for roleset in rolesets:
        status = roleset_status(roleset.status)
        # A status from before the RoleSet was rewritten calls the old template's replicas updated.
        fresh = revision_of(roleset) == update and status.handled_generation == roleset.generation
        for role in status.roles:
            roles[role.name].update(
                replicas=role.replicas,
                ready_replicas=role.ready_replicas,
                not_ready_replicas=role.not_ready_replicas,
                updated_replicas=role.updated_replicas * fresh,
                updated_ready_replicas=role.updated_ready_replicas * fresh,
            )
        if fresh and (desired := _desired(roleset)) is not None:
            updated += desired == {role.name: role.updated_replicas for role in status.roles}
            serving = {role.name: role.updated_ready_replicas for role in status.roles}
            updated_ready += is_ready(roleset) and desired == serving
        if placed := status.condition("Placed"):
            placement[placed.reason.lower()] += 1
    ready = sum(map(is_ready, rolesets))
    return StormServiceStatus(
        observed_generation=owner.generation,
        replicas=len(rolesets),
        ready_replicas=ready,
        not_ready_replicas=len(rolesets) - ready,
        current_replicas=sum(revision_of(roleset) == current for roleset in rolesets),
        updated_replicas=updated,
        updated_ready_replicas=updated_ready,
        current_revision=current,
        update_revision=update,
        collision_count=collisions,
        scaling_target_selector=f"{keys.SERVICE_NAME}={owner.name}",
        role_statuses=[RoleStatus(name=name, **counts) for name, counts in sorted(roles.items())],
        placement=PlacementCounts.model_validate(placement),
    )


def _desired(roleset: Document) -> dict[str, int] | None:
    try:
        return {name: role.budget.desired for name, role in read_roleset(roleset.spec).roles.items()}
    except InvalidSpec:
        return None


def concluded(
    counts: StormServiceStatus,
    service: Service | None,
    rolesets: Sequence[Document],
    failure: str,
    before: StormServiceStatus,
    now: str,
    frozen: bool = False,
) -> StormServiceStatus:
    """`counts` with conditions. `service` is None if its spec is not valid, and `failure` then says why."""
    live = sorted((each for each in rolesets if not each.terminating), key=lambda each: each.name)
    failure = failure or _first(live, "ReplicaFailure", "True")
    conditions: list[Condition]
    if failure or service is None:
        conditions = [
            condition("ReplicaFailure", True, "Failure", failure),
            condition("Ready", False, "Failure", failure),
        ]
    elif waiting := _waiting_for(counts, service, live):
        conditions = [
            condition("Progressing", True, "Processing", waiting),
            condition("Ready", False, "Processing", waiting),
        ]
    else:
        conditions = [condition("Ready", True, "Ready")]
    if frozen:
        conditions.append(
            condition("Frozen", True, "Frozen", "nothing is deleted or rolled until `stormray unfreeze`")
        )
    return counts.model_copy(update={"conditions": stamped(conditions, before, now)})


def _first(rolesets: Sequence[Document], kind: str, status: str) -> str:
    for roleset in rolesets:
        found = roleset_status(roleset.status).condition(kind)
        if found and found.status == status:
            return f"RoleSet {roleset.name}: {found.message}"
    return ""


def _waiting_for(counts: StormServiceStatus, service: Service, live: Sequence[Document]) -> str:
    """Empty when the service is settled."""
    desired = service.budget.desired
    caught_up = counts.current_revision == counts.update_revision
    if caught_up and counts.replicas == counts.updated_replicas == counts.updated_ready_replicas == desired:
        return ""
    progress = f"{counts.updated_ready_replicas} of {desired} RoleSets are updated and ready"
    leaving = counts.replicas - len(live)
    causes = (
        "the rollout is paused" if service.spec.paused and not caught_up else "",
        _first(live, STRANDED, "False") or _first(live, STRANDED, "True"),
        _first(live, "Placed", "False") or _first(live, "Ready", "False"),
        f"{leaving} terminating" if leaving else "",
    )
    return "; ".join(filter(None, (progress, *causes)))
