"""Colocation sets: the pods that a topology policy keeps together, and the domains that they occupy.

kube-scheduler admits a pod with a required affinity term to the domains of the bound pods that the term
selects, terminating ones included, and to any labelled node only if there is no such pod.
"""

from functools import lru_cache

from msgspec import Struct

from reconciler.api import keys
from reconciler.api.cluster_views import ClusterPod
from reconciler.api.placement import GroupRequest
from reconciler.api.pods.scheduling_rules import PodTerm, Requirement
from reconciler.placement.cluster.allocations import ASSUMED, BOUND, TERMINATING
from reconciler.placement.cluster.domain_counts import by_population
from reconciler.placement.cluster.pod_index import PodIndex


class ColocationDomains(Struct, frozen=True):
    """The domains of one colocation set."""

    # Where its lasting pods are bound or assumed, the most populous domain first.
    occupied: list[str]
    # The only domains that the scheduler would accept. Empty if it would accept any.
    anchors: list[str]

    def accepts(self, domain: str | None) -> bool:
        """Whether a pod of a `Required` colocation set may go there now."""
        return domain is not None and all(domain in each for each in (self.occupied, self.anchors) if each)


def is_service_wide(request: GroupRequest) -> bool:
    return bool(request.service and request.colocation and request.colocation.scope != "RoleSet")


def colocation_set(request: GroupRequest, role: str) -> PodTerm | None:
    """Selects the pods with which a pod of this role must share a domain."""
    if (policy := request.colocation) is None or role in request.exempt:
        return None
    group = "" if is_service_wide(request) else request.name
    if policy.scope == "Role":
        return _term(policy.key, request.namespace, request.service, group, role)
    return _term(policy.key, request.namespace, request.service, group, "", request.exempt)


def siblings_of(request: GroupRequest, key: str) -> PodTerm | None:
    return _term(key, request.namespace, request.service, "", "") if request.service else None


def colocation_domains(pod_index: PodIndex, request: GroupRequest, term: PodTerm) -> ColocationDomains:
    if not (matching := pod_index.counts_of(term)):
        return ColocationDomains([], [])
    required = request.required_key
    lasting = {domain: counts[BOUND] for domain, counts in matching.items() if counts[BOUND]}
    if not (required and lasting):
        for domain, counts in matching.items():
            if counts[ASSUMED]:
                lasting[domain] = counts[BOUND] + counts[ASSUMED]
    # A RoleSet that is its own service has no term on its pods.
    anchors = [
        domain
        for domain, counts in matching.items()
        if required and request.service and (counts[BOUND] or counts[TERMINATING])
    ]
    return ColocationDomains(by_population(lasting), sorted(anchors))


def required_value(pod: ClusterPod, key: str, field: bool = False) -> str | None:
    """The one value of a node's label, or field, that an unbound pod's node affinity allows."""
    for selector in pod.required_nodes:
        values = {
            next(
                (
                    each.values[0]
                    for each in (term.match_fields if field else term.match_expressions)
                    if each.key == key and each.operator == "In" and len(each.values) == 1
                ),
                None,
            )
            for term in selector
        }
        if len(values) == 1 and None not in values:
            return values.pop()
    return None


@lru_cache(maxsize=1024)
def _term(
    key: str, namespace: str, service: str, group: str, role: str, but_roles: tuple[str, ...] = ()
) -> PodTerm:
    labels = ((keys.ROLE_NAME, role), (keys.ROLESET_NAME, group), (keys.SERVICE_NAME, service))
    selector = [Requirement(name, "In", (value,)) for name, value in labels if value]
    if but_roles:
        selector.append(Requirement(keys.ROLE_NAME, "NotIn", but_roles))
    return PodTerm(key, tuple(selector), (namespace,))
