"""A RoleSet's NVIDIA ComputeDomain, and what it adds to the pods that have GPUs."""

from reconciler.api import keys
from reconciler.api.errors import InvalidSpec
from reconciler.api.jsontypes import Json
from reconciler.api.models.fields import Model
from reconciler.api.models.parse import parse
from reconciler.api.pods.requests import is_accelerator
from reconciler.api.pods.spec import REQUIRED
from reconciler.api.views import View
from reconciler.render.canonical import digest
from reconciler.render.metadata import child_metadata, manifest

API_VERSION = "resource.nvidia.com/v1beta1"
_CONTAINERS = ("containers", "initContainers")
_TEMPLATE = "resourceClaimTemplateName"
# Stands for the RoleSet's own template in what is hashed, so it must not change.
PLACEHOLDER = "<compute domain>"


class _Claim(Model):
    name: str


class _Resources(Model):
    claims: tuple[_Claim, ...] = ()


class _Container(Model):
    resources: _Resources | None = None


class _AntiAffinity(Model):
    required_during_scheduling_ignored_during_execution: tuple[Json, ...] = ()


class _Affinity(Model):
    pod_anti_affinity: _AntiAffinity | None = None


class _Spec(Model):
    containers: tuple[_Container, ...]
    init_containers: tuple[_Container, ...] = ()
    resource_claims: tuple[_Claim, ...] = ()
    affinity: _Affinity | None = None


def asks_for_accelerators(container: Json) -> bool:
    """Whether it names one among its resources, which may be malformed."""
    resources = container.get("resources")
    amounts = (resources.get(kind) for kind in ("limits", "requests") if isinstance(resources, dict))
    asked = (item for each in amounts if isinstance(each, dict) for item in each.items())
    return any(is_accelerator(name) and amount not in (0, "0") for name, amount in asked)


def with_claim(template: Json, name: str, path: str) -> Json:
    """A checked pod template with the ComputeDomain's claim, if it has GPUs. Any claim may be for one."""
    spec = template["spec"]
    own = parse(_Spec, spec, f"{path}.spec").resource_claims
    if not (own or any(asks_for_accelerators(each) for field in _CONTAINERS for each in spec.get(field, ()))):
        return template
    if any(each.name == name for each in own):
        problem, fix = f"has a claim named {name!r} already", "choose another computeDomain.claimName"
        raise InvalidSpec(f"{path}.spec.resourceClaims", problem, fix)

    def claiming(container: Json) -> Json:
        resources = container.get("resources", {})
        if not (resources.get("claims") or asks_for_accelerators(container)):
            return container
        return container | {
            "resources": resources | {"claims": [*resources.get("claims", ()), {"name": name}]}
        }

    containers = {field: list(map(claiming, spec[field])) for field in _CONTAINERS if field in spec}
    claims = [*spec.get("resourceClaims", ()), {"name": name, _TEMPLATE: PLACEHOLDER}]
    return template | {"spec": spec | containers | {"resourceClaims": claims}}


def in_domain_of(roleset: View, template: Json) -> Json:
    """A template from `with_claim`, for one RoleSet. Its anti-affinity keeps ComputeDomains apart."""
    spec, metadata = template["spec"], template.get("metadata", {})
    own = digest([roleset.namespace, roleset.name], 16)
    others = [
        {"key": keys.COMPUTE_DOMAIN, "operator": "Exists"},
        {"key": keys.COMPUTE_DOMAIN, "operator": "NotIn", "values": [own]},
    ]
    term = {
        "labelSelector": {"matchExpressions": others},
        "namespaceSelector": {},
        "topologyKey": keys.HOSTNAME,
    }
    affinity = spec.get("affinity", {})
    apart = affinity.get("podAntiAffinity", {})
    *claims, channel = spec["resourceClaims"]
    return template | {
        "metadata": metadata | {"labels": metadata.get("labels", {}) | {keys.COMPUTE_DOMAIN: own}},
        "spec": spec
        | {
            "resourceClaims": [*claims, channel | {_TEMPLATE: template_name(roleset)}],
            "affinity": affinity | {"podAntiAffinity": apart | {REQUIRED: [*apart.get(REQUIRED, ()), term]}},
        },
    }


def template_name(roleset: View) -> str:
    return roleset.name + keys.CHANNEL_SUFFIX


def compute_domain(roleset: View) -> Json:
    """Its spec is immutable, so it depends on the RoleSet's name alone."""
    metadata = child_metadata("RoleSet", roleset, roleset.name, {keys.ROLESET_NAME: roleset.name})
    spec = {"numNodes": 0, "channel": {"resourceClaimTemplate": {"name": template_name(roleset)}}}
    return manifest(API_VERSION, "ComputeDomain", metadata, spec=spec)
