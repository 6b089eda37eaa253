"""A ResourceQuota, as far as it limits pods."""

from typing import NamedTuple

from msgspec import Raw, field
from msgspec.json import Decoder

from reconciler.api.cluster_views import ClusterView, ObjectMeta
from reconciler.api.pods.requests import amounts
from reconciler.api.pods.scheduling_rules import Requirement, Selector, matches
from reconciler.api.pods.shape import Shape
from reconciler.api.pods.spec import Quantities, Wire

CLAIM_COUNT = "count/resourceclaims.resource.k8s.io"
_CLASS_DEVICES = ".deviceclass.resource.k8s.io/devices"


def class_quota(device_class: str) -> str:
    """The entry of a quota that limits the devices which are claimed from a class."""
    return device_class + _CLASS_DEVICES


def is_claim_quota(key: str) -> bool:
    return key == CLAIM_COUNT or key.endswith(_CLASS_DEVICES)


class QuotaLimit(NamedTuple):
    """One entry of a quota, in the units of `Amounts`."""

    # As the quota spells it, such as `requests.nvidia.com/gpu`.
    key: str
    resource: str
    # Whether it counts the pods' limits, and not their requests.
    of_limits: bool
    hard: int
    used: int

    def charge(self, shape: Shape) -> int:
        """What one such pod uses of it."""
        requests = shape.requests if shape.charged is None else shape.charged
        return dict(shape.limits if self.of_limits else requests).get(self.resource, 0)


class Quota(ClusterView, frozen=True):
    """A ResourceQuota: its limits on pods, and the scopes of the pods that it counts."""

    limits: tuple[QuotaLimit, ...]
    scopes: Selector = ()

    def covers(self, shape: Shape) -> bool:
        burstable = any(name in ("cpu", "memory") for name, _ in shape.requests)
        scopes = {
            "Terminating" if shape.has_deadline else "NotTerminating": "",
            "NotBestEffort" if burstable else "BestEffort": "",
        }
        if shape.priority_class:
            scopes["PriorityClass"] = shape.priority_class
        return matches(self.scopes, scopes)


class _Scope(Wire):
    scope_name: str
    operator: str
    values: tuple[str, ...] = ()


class _ScopeSelector(Wire):
    match_expressions: tuple[_Scope, ...] = ()


class _Part(Wire):
    """A quota's spec or status."""

    hard: Quantities = field(default_factory=dict)
    used: Quantities = field(default_factory=dict)
    scopes: tuple[str, ...] = ()
    scope_selector: _ScopeSelector = field(default_factory=_ScopeSelector)


class _Quota(Wire):
    metadata: ObjectMeta
    spec: _Part = field(default_factory=_Part)
    status: _Part = field(default_factory=_Part)


_QUOTA = Decoder(_Quota)
_COMPUTE = ("cpu", "memory", "ephemeral-storage")


def decode_quota(raw: bytes | Raw) -> Quota:
    quota = _QUOTA.decode(raw)
    spec, status, limits = quota.spec, quota.status, []
    # Admission enforces the status, which follows the spec.
    for key, hard in sorted((status.hard or spec.hard).items()):
        if resource := _resource_of(key):
            most, used = (amounts({resource: each})[0][1] for each in (hard, status.used.get(key, 0)))
            limits.append(QuotaLimit(key, resource, key.startswith("limits."), most, used))
    scopes = [Requirement(name, "Exists") for name in spec.scopes]
    scopes += [Requirement(e.scope_name, e.operator, e.values) for e in spec.scope_selector.match_expressions]
    return Quota(*quota.metadata.identity(), tuple(limits), tuple(scopes))


def _resource_of(key: str) -> str:
    """The resource of a pod that an entry limits. Empty if it is about other objects."""
    if key in ("pods", "count/pods"):
        return "pods"
    if key in _COMPUTE or key.startswith("hugepages-") or is_claim_quota(key):
        return key
    kind, _, resource = key.partition(".")
    # Kubernetes accepts `limits.` before any other resource, and charges nothing to it.
    return resource if kind == "requests" or (kind == "limits" and resource in _COMPUTE) else ""
