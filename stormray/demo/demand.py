"""What a manifest asks of a cluster. Only enough is read to build nodes: the API server validates."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from reconciler.api.keys import API_VERSION, HOSTNAME
from reconciler.api.pods.requests import Amounts, host_ports_of, requests_of
from reconciler.api.pods.scheduling_rules import Selector
from reconciler.api.pods.spec import PodSpec, Present, Wire
from stormray.common.manifests import Manifest

MAX_PODS = 2000

T = TypeVar("T")


class _Claim(Wire):
    claim_name: str


class _Volume(Wire):
    persistent_volume_claim: _Claim | None = None


class _Spread(Wire):
    topology_key: str = ""


class TemplateSpec(PodSpec):
    """A pod spec, with the fields that name other objects which must exist."""

    service_account_name: str = ""
    priority_class_name: str = ""
    runtime_class_name: str = ""
    volumes: tuple[_Volume, ...] = ()
    topology_spread_constraints: tuple[_Spread, ...] = ()


class _Template(Wire):
    spec: TemplateSpec = msgspec.field(default_factory=TemplateSpec)


class _Role(Wire):
    replicas: int = 0
    pod_group_size: int = 1
    template: _Template = msgspec.field(default_factory=_Template)


class _Policy(Wire):
    scope: str = ""
    key: str = ""


class _RoleSet(Wire):
    roles: tuple[_Role, ...] = ()
    topology_policy: _Policy = msgspec.field(default_factory=_Policy)
    compute_domain: Present | None = None


class _RoleSetTemplate(Wire):
    spec: _RoleSet = msgspec.field(default_factory=_RoleSet)


class _Service(Wire):
    replicas: int = 1
    template: _RoleSetTemplate = msgspec.field(default_factory=_RoleSetTemplate)


@dataclass(frozen=True)
class PodDemand:
    """What one pod needs of its node."""

    spec: TemplateSpec
    requests: Amounts
    # What its node's labels must meet.
    needs: Selector
    # It may refuse to share a node with another such pod.
    exclusive: bool

    def topology_keys(self) -> set[str]:
        terms = self.spec.required_anti_affinity()
        keys = {term.key for term in terms} | {
            each.topology_key for each in self.spec.topology_spread_constraints
        }
        if self.spec.affinity and self.spec.affinity.pod_affinity:
            keys |= {term.topology_key for term in self.spec.affinity.pod_affinity.required}
        return keys


@dataclass(frozen=True)
class ManifestDemand:
    """The pods of one StormService, RoleSet or PodSet, in the sets that may have to share a domain."""

    manifest: Manifest
    # Each is the pods that may have to share one value of `key`.
    units: list[list[PodDemand]]
    key: str

    @property
    def pods(self) -> list[PodDemand]:
        return [pod for unit in self.units for pod in unit]


def demand_of(manifest: Manifest) -> ManifestDemand:
    if manifest.body["apiVersion"] != API_VERSION:
        raise manifest.error(f"apiVersion must be {API_VERSION}", "apiVersion")
    if manifest.kind == "StormService":
        service = _read(manifest, _Service)
        groups, roleset, at = max(service.replicas, 0), service.template.spec, "spec.template.spec"
    elif manifest.kind == "RoleSet":
        groups, roleset, at = 1, _read(manifest, _RoleSet), "spec"
    else:
        podset = msgspec.structs.replace(_read(manifest, _Role), replicas=1)
        groups, roleset, at = 1, _RoleSet((podset,)), ""
    if roleset.compute_domain or any(role.template.spec.resource_claims for role in roleset.roles):
        raise manifest.error("needs DRA, which the demo does not have; run it on `stormray sandbox --dra`")
    counts = [max(role.replicas, 0) * max(role.pod_group_size, 1) for role in roleset.roles]
    if (total := max(groups, 1) * max(sum(counts), 1)) > MAX_PODS:
        raise manifest.error(f"asks for {total:,} pods, and the demo runs at most {MAX_PODS:,}")
    group = []
    for index, (role, count) in enumerate(zip(roleset.roles, counts, strict=True)):
        field = f"{at}.roles[{index}].template.spec" if at else "spec.template.spec"
        try:
            group += [_pod(role.template.spec)] * count
        except ValueError as error:
            raise manifest.error(f"{field}: {error}") from error
    policy = roleset.topology_policy
    service_wide = policy.scope in ("StormService", "Role")
    return ManifestDemand(manifest, [group * groups] if service_wide else [group] * groups, policy.key)


def _pod(spec: TemplateSpec) -> PodDemand:
    needs = tuple(need for terms in spec.required_nodes() for need in terms[0].match_expressions)
    apart = any(term.key == HOSTNAME for term in spec.required_anti_affinity())
    return PodDemand(spec, requests_of(spec), needs, apart or bool(host_ports_of(spec)))


def claims_of(pod: PodDemand) -> Iterator[str]:
    return (
        each.persistent_volume_claim.claim_name for each in pod.spec.volumes if each.persistent_volume_claim
    )


def _read(manifest: Manifest, shape: type[T]) -> T:
    if manifest.body.get("spec") is None:
        raise manifest.error("spec is missing")
    try:
        return msgspec.convert(_without_nulls(manifest.body["spec"]), shape)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).replace("`", "").partition(" - at ")
        field = "spec" + re.sub(r"\[\.\.\.\]$", "", path.rpartition("$")[2])
        raise manifest.error(f"{field}: {problem[0].lower()}{problem[1:]}") from error


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
