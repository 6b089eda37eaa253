"""Topology settings that are each valid and cannot hold together."""

from reconciler.api.errors import InvalidSpec
from reconciler.api.jsontypes import Json
from reconciler.api.keys import HOSTNAME
from reconciler.api.models.specs import RoleSetSpec
from reconciler.render.spread import FIELD, constraints_of
from reconciler.render.validation.pod_template import check_label_value


def check_topology(spec: RoleSetSpec, path: str) -> None:
    _check_spread_policy(spec, path)
    for position, role in enumerate(spec.roles):
        constraints = constraints_of(spec, role)
        own = len(constraints) - len(spec.topology_spread_constraints)
        fields = [f"{path}.roles[{position}].template.spec.{FIELD}[{index}]" for index in range(own)]
        fields += [f"{path}.{FIELD}[{index}]" for index in range(len(constraints) - own)]
        _check_constraints(spec, dict(zip(fields, constraints, strict=True)), path)
    nested = [
        f"roleOptions.{name}.topologyPolicy"
        for name, each in spec.role_options.items()
        if each.topology_policy
    ]
    if spec.pin == "None" and (needing := ["spreadPolicy"] * bool(spec.spread_policy) + nested):
        raise InvalidSpec(
            f"{path}.pin", f"is None, but {needing[0]} holds only through pins", "use Domain or Auto"
        )


def _confines(spec: RoleSetSpec, key: str) -> bool:
    """Whether the co-location keeps a role's pods in one domain of `key`, across the whole service."""
    policy = spec.topology_policy
    return policy is not None and policy.scope != "RoleSet" and policy.key in (key, HOSTNAME)


def _contradiction(spec: RoleSetSpec, field: str, key: str, path: str) -> InvalidSpec:
    assert spec.topology_policy is not None
    scope, together = spec.topology_policy.scope, spec.topology_policy.key
    problem = f"spreads over {key}, but {path}.topologyPolicy keeps the whole {scope} in one {together}"
    return InvalidSpec(field, problem, "use scope RoleSet, or remove one of them")


def _check_spread_policy(spec: RoleSetSpec, path: str) -> None:
    for index, policy in enumerate(spec.spread_policy):
        here = f"{path}.spreadPolicy[{index}]"
        if any(policy.key == earlier.key for earlier in spec.spread_policy[:index]):
            raise InvalidSpec(f"{here}.key", f"repeats {policy.key}", "give each key once")
        if _confines(spec, policy.key):
            raise _contradiction(spec, here, policy.key, path)
        for position, domain in enumerate(policy.domains):
            check_label_value(domain, f"{here}.domains[{position}]")


def _check_constraints(spec: RoleSetSpec, constraints: dict[str, Json], path: str) -> None:
    first: dict[tuple[str, str], str] = {}
    required = spec.topology_policy is not None and spec.topology_policy.mode == "Required"
    for field, constraint in constraints.items():
        key, when = pair = constraint["topologyKey"], constraint["whenUnsatisfiable"]
        if first.setdefault(pair, field) != field:
            problem = f"has the same topologyKey and whenUnsatisfiable as {first[pair]}"
            raise InvalidSpec(field, problem, "Kubernetes allows a pod only one of them")
        if when != "DoNotSchedule" and "minDomains" in constraint:
            raise InvalidSpec(f"{field}.minDomains", f"is set with {when}", "use DoNotSchedule, or remove it")
        if (
            when == "DoNotSchedule"
            and required
            and "labelSelector" not in constraint
            and _confines(spec, key)
        ):
            raise _contradiction(spec, field, key, path)
