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
        colocated = role.name not in spec.role_options or spec.role_options[role.name].colocate
        _check_constraints(spec, dict(zip(fields, constraints, strict=True)), colocated, path)
    nested = [name for name, each in spec.role_options.items() if each.topology_policy]
    if spec.pin == "None" and (spec.spread_policy or nested):
        needing = "spreadPolicy" if spec.spread_policy else f"roleOptions.{nested[0]}.topologyPolicy"
        problem = f"is None, but {needing} holds only through pins"
        raise InvalidSpec(f"{path}.pin", problem, "use Domain or Auto")


def _check_unconfined(spec: RoleSetSpec, field: str, key: str, path: str) -> None:
    """Refuses a spread over `key` if the co-location keeps a role in one such domain across the service."""
    policy = spec.topology_policy
    if policy and policy.scope != "RoleSet" and policy.key in (key, HOSTNAME):
        together = f"keeps the whole {policy.scope} in one {policy.key}"
        problem = f"spreads over {key}, but {path}.topologyPolicy {together}"
        raise InvalidSpec(field, problem, "use scope RoleSet, or remove one of them")


def _check_spread_policy(spec: RoleSetSpec, path: str) -> None:
    for index, policy in enumerate(spec.spread_policy):
        here = f"{path}.spreadPolicy[{index}]"
        if any(policy.key == earlier.key for earlier in spec.spread_policy[:index]):
            raise InvalidSpec(f"{here}.key", f"repeats {policy.key}", "give each key once")
        _check_unconfined(spec, here, policy.key, path)
        for position, domain in enumerate(policy.domains):
            check_label_value(domain, f"{here}.domains[{position}]")


def _check_constraints(spec: RoleSetSpec, constraints: dict[str, Json], colocated: bool, path: str) -> None:
    first: dict[tuple[str, str], str] = {}
    required = colocated and spec.topology_policy is not None and spec.topology_policy.mode == "Required"
    for field, constraint in constraints.items():
        key, when = pair = constraint["topologyKey"], constraint["whenUnsatisfiable"]
        if first.setdefault(pair, field) != field:
            problem = f"has the same topologyKey and whenUnsatisfiable as {first[pair]}"
            raise InvalidSpec(field, problem, "Kubernetes allows a pod only one of them")
        if when != "DoNotSchedule" and "minDomains" in constraint:
            raise InvalidSpec(f"{field}.minDomains", f"is set with {when}", "use DoNotSchedule, or remove it")
        if when == "DoNotSchedule" and required and "labelSelector" not in constraint:
            _check_unconfined(spec, field, key, path)
