"""PodDisruptionBudgets, and the pod labels that someone else's might select."""

from collections.abc import Iterator

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.views import View
from reconciler.render import names
from reconciler.render.canonical import digest
from reconciler.render.metadata import child_metadata, manifest
from reconciler.render.replicas import role_labels
from reconciler.render.specs import ValidRole


def budget_name(owner: View, role: str) -> str:
    """The hash keeps it apart from users' own, and from one that a deleted namesake left behind."""
    return names.fit(f"{owner.name}-{role}" if role else owner.name, digest([owner.uid, role]))


def disruption_budget(kind: str, owner: View, role: str, selector: Json | None, min_available: int) -> Json:
    labels = {keys.SERVICE_NAME if kind == "StormService" else keys.ROLESET_NAME: owner.name}
    labels |= {keys.ROLE_NAME: role} if role else {}
    # A pod that is not ready has done its damage, and must not hold up a drain.
    spec: Json = {"minAvailable": min_available, "unhealthyPodEvictionPolicy": "AlwaysAllow"}
    spec |= {"selector": selector} if selector else {}
    metadata = child_metadata(kind, owner, budget_name(owner, role), labels)
    return manifest("policy/v1", "PodDisruptionBudget", metadata, spec=spec)


def pod_labels(roleset: View, role: ValidRole) -> Iterator[dict[str, str]]:
    """Those that all the role's pods share, with and without those of its first replica's leader."""
    labels = role.spec.template.get("metadata", {}).get("labels", {}) | role_labels(roleset, role)
    yield labels
    if role.indexed:
        yield labels | {keys.REPLICA_INDEX: "0"} | ({keys.MEMBER_INDEX: "0"} if role.grouped else {})
