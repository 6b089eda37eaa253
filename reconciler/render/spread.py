"""Topology spread constraints on pods, and the generation label that they can match on."""

from collections.abc import Iterable, Mapping

from reconciler.api import keys
from reconciler.api.jsontypes import Json, without
from reconciler.api.models.specs import RoleSetSpec, RoleSpec
from reconciler.render.canonical import canonical_pod_template, sha256_of

FIELD = "topologySpreadConstraints"


def constraints_of(spec: RoleSetSpec, role: RoleSpec) -> list[Json]:
    """A role's own, then the RoleSet's."""
    own = role.template.get("spec", {})
    written = own.get(FIELD, ()) if isinstance(own, dict) else ()
    shared = [each.to_json() for each in spec.topology_spread_constraints]
    return written + shared if isinstance(written, list) else shared


def uses_spread(spec: RoleSetSpec) -> bool:
    return bool(spec.spread_policy) or any(constraints_of(spec, role) for role in spec.roles)


def with_constraints(spec: Json, constraints: Iterable[Json], peers: Mapping[str, str]) -> Json:
    """Kubernetes lets a constraint without a selector match nothing, so such a one gets `peers`."""
    filled = [each if "labelSelector" in each else _selecting(each, peers) for each in constraints]
    return without(spec, FIELD) | ({FIELD: filled} if filled else {})


def _selecting(constraint: Json, peers: Mapping[str, str]) -> Json:
    filled = constraint | {"labelSelector": {"matchLabels": dict(peers)}}
    # The API server refuses a key that is in both, and the selector already says the same.
    if further := [key for key in filled.pop("matchLabelKeys", ()) if key not in peers]:
        filled["matchLabelKeys"] = further
    return filled


def for_one_node(spec: Json) -> Json:
    """Where a node pin leaves the scheduler one domain to count, `minDomains` would block the pod."""
    relaxed = [
        each if each.get("nodeAffinityPolicy") == "Ignore" else without(each, "minDomains")
        for each in spec.get(FIELD, ())
    ]
    return spec | {FIELD: relaxed} if relaxed else spec


def dropped_fields(sent: Json, stored: Json) -> list[str]:
    """The fields of a pod's constraints that the API server accepted and did not keep."""
    kept = {(each["topologyKey"], each["whenUnsatisfiable"]): each for each in stored["spec"].get(FIELD, ())}
    dropped: set[str] = set()
    for each in sent["spec"].get(FIELD, ()):
        stored_as = kept.get((each["topologyKey"], each["whenUnsatisfiable"]), each)
        dropped.update(field for field, value in each.items() if value and field not in stored_as)
    return sorted(dropped)


def generation_of(template: Json) -> str:
    return sha256_of(canonical_pod_template(template).get("spec")).hex()[:16]


def generation_label(generation: str | None, outgoing: bool) -> dict[str, str]:
    """A pod that is created only to be replaced must not count as one of any generation."""
    return {keys.GENERATION: keys.MARKED_FOR_REMOVAL if outgoing else generation} if generation else {}
