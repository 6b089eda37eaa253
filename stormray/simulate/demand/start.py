"""The cluster as a replay finds it: the pods that stay, the groups that run, and what is left out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from msgspec import structs

from reconciler.api import keys
from reconciler.api.cluster_views import ClusterPod, ClusterView, PriorityClass
from reconciler.api.device_views import ResourceClaim
from reconciler.api.quotas import Quota
from reconciler.api.text import listed, plural
from reconciler.runtime.config import Config
from stormray.inventory.snapshot import ClusterSnapshot
from stormray.simulate.changes import change_of
from stormray.simulate.demand.groups import Template
from stormray.simulate.demand.history import scaled
from stormray.simulate.workloads import Workload


def catalog_of(cluster: ClusterSnapshot) -> list[ClusterView]:
    """Its quotas forget what was used, which the engine then counts from the pods' requests.

    The pods' own claims are left out, since they come and go with those.
    """

    def unused(quota: Quota) -> Quota:
        kept = (each._replace(used=0) for each in quota.limits if not (quota.scopes or each.of_limits))
        return structs.replace(quota, limits=tuple(kept))

    own = {claim for claims in claims_by_pod(cluster).values() for claim in claims}
    kept = (each for each in cluster.catalog if not (isinstance(each, ResourceClaim) and each in own))
    return [unused(each) if isinstance(each, Quota) else each for each in kept]


def claims_by_pod(cluster: ClusterSnapshot) -> dict[tuple[str, str], list[ResourceClaim]]:
    """By the namespace and name of a pod of the cluster, the claims that are its alone."""
    pods, found = {(pod.namespace, pod.name) for pod in cluster.pods}, defaultdict(list)
    for each in cluster.catalog:
        if isinstance(each, ResourceClaim) and (each.namespace, each.pod) in pods:
            found[each.namespace, each.pod].append(each)
    return dict(found)


def running_pods(cluster: ClusterSnapshot) -> dict[tuple[str, str], list[ClusterPod]]:
    """The pods that hold a node and are meant to, by their namespace and service, if they have one."""
    nodes, found = {node.name for node in cluster.nodes}, defaultdict(list)
    for pod in sorted(cluster.pods, key=lambda pod: (pod.namespace, pod.name)):
        if pod.node in nodes and not (pod.finished or pod.terminating):
            found[pod.namespace, pod.labels.get(keys.SERVICE_NAME, "")].append(pod)
    return found


def running_groups(
    workload: Workload, cluster: ClusterSnapshot, pods: list[ClusterPod], config: Config
) -> dict[str, list[ClusterPod]]:
    """By RoleSet, the service's own `pods` that form a whole group of the file's template."""
    if not (pods and workload.service):
        return {}
    everyone = scaled(workload.service, len({pod.labels.get(keys.ROLESET_NAME) for pod in pods}))
    change = change_of(replace(workload, service=everyone), replace(cluster, pods=pods), config)
    whole: dict[str, list[ClusterPod]] = {each.name: [] for each in change.requests if not each.wanted}
    for pod in change.kept:
        whole.get(pod.labels[keys.ROLESET_NAME], []).append(pod)
    return whole


def omissions(
    cluster: ClusterSnapshot, workloads: Sequence[Workload], templates: Sequence[Template], replaced: int
) -> Iterator[str]:
    """What the outcome does not take into account. `replaced` counts the services' pods that are not kept."""
    if replaced:
        yield f"left out {plural(replaced, 'running pod')} of groups that are partial or run another template"
    if alone := [each.document.name for each in workloads if not each.service]:
        yield f"only StormServices are replayed, so RoleSet {listed(alone)} is not"
    if names := [each.document.name for each in workloads if each.service and each.service.spec.rebalance]:
        yield f"the moves that rebalance {listed(names)} are not replayed"
    if names := [each.document.name for each in workloads if each.document.labels.get(keys.FROZEN) == "true"]:
        yield f"{listed(names)} is replayed as if it were not frozen"
    replayed = {each.key for each in templates}
    if names := ["/".join(key) for key in running_pods(cluster) if key[1] and key not in replayed]:
        yield f"the groups of {listed(names)} are not moved or preempted whole; give their specs with -f too"
    shapes = [role.shape for each in templates for role in each.sample.roles.values()]
    known = {"", *(each.name for each in cluster.catalog if isinstance(each, PriorityClass))}
    if missing := sorted({each.priority_class for each in shapes} - known):
        yield f"the cluster has no PriorityClass {listed(missing)}, so its pods get the default priority"
    quotas = (each for each in cluster.catalog if isinstance(each, Quota))
    if names := [each.name for each in quotas if each.scopes or any(one.of_limits for one in each.limits)]:
        yield f"of ResourceQuota {listed(names)}, what has a scope or is on limits is not taken into account"
    unpinned = [each for each in templates if not each.planned or each.sample.pin == "None"]
    if unpinned:
        names = [each.key[1] for each in unpinned]
        yield f"kube-scheduler places the pods of {listed(names)}, and is modelled only roughly"
