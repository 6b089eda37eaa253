"""The pods that a topology policy keeps together, and the domains that they have settled in.

kube-scheduler admits a pod with a required affinity term to the domains of the bound pods that the
term selects, terminating ones included, and to any labelled node only if there is no such pod.
"""

from functools import lru_cache

from msgspec import Struct

from reconciler.api import keys
from reconciler.api.cluster_views import ClusterPod
from reconciler.api.placement import GroupRequest
from reconciler.api.pods.scheduling_rules import PodTerm, Requirement
from reconciler.placement.cluster.allocations import BOUND, LEAVING, PROMISED
from reconciler.placement.cluster.pod_index import PodIndex


class ColocationDomains(Struct, frozen=True):
    # Where its lasting pods are bound or promised, the most populous domain first.
    homes: list[str]
    # The only domains that the scheduler would accept. Empty if it would accept any.
    anchors: list[str]

    def accepts(self, domain: str | None) -> bool:
        """Whether a pod of a `Required` cohort may go there now."""
        return domain is not None and all(domain in each for each in (self.homes, self.anchors) if each)


def is_service_wide(request: GroupRequest) -> bool:
    return bool(request.service and request.colocation and request.colocation.scope != "RoleSet")


def colocation_set(request: GroupRequest, role: str) -> PodTerm | None:
    """Selects the pods with which a pod of this role must share a domain."""
    if (policy := request.colocation) is None:
        return None
    group = "" if is_service_wide(request) else request.name
    return _term(
        policy.key, request.namespace, request.service, group, role if policy.scope == "Role" else ""
    )


def siblings_of(request: GroupRequest, key: str) -> PodTerm | None:
    return _term(key, request.namespace, request.service, "", "") if request.service else None


def colocation_domains(census: PodIndex, request: GroupRequest, cohort: PodTerm) -> ColocationDomains:
    if not (tally := census.tally(cohort)):
        return ColocationDomains([], [])
    required = request.colocation is not None and request.colocation.required
    lasting = {domain: counts[BOUND] for domain, counts in tally.items() if counts[BOUND]}
    if not (required and lasting):
        for domain, counts in tally.items():
            if counts[PROMISED]:
                lasting[domain] = counts[BOUND] + counts[PROMISED]
    # A RoleSet that is its own service has no term on its pods.
    anchors = [
        domain
        for domain, counts in tally.items()
        if required and request.service and (counts[BOUND] or counts[LEAVING])
    ]
    return ColocationDomains(sorted(lasting, key=lambda domain: (-lasting[domain], domain)), sorted(anchors))


def required_value(tenant: ClusterPod, key: str, field: bool = False) -> str | None:
    """The one value of a node's label, or field, that an unbound pod's node affinity allows."""
    for selector in tenant.required_nodes:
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
def _term(key: str, namespace: str, service: str, group: str, role: str) -> PodTerm:
    labels = ((keys.ROLE_NAME, role), (keys.ROLESET_NAME, group), (keys.SERVICE_NAME, service))
    return PodTerm(
        key, tuple([Requirement(name, "In", (value,)) for name, value in labels if value]), (namespace,)
    )
