"""A cluster at one moment, as the views that placement reads."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field, replace

from msgspec import Raw, structs

from reconciler.api import cluster_views, keys
from reconciler.api.cluster_views import ClusterPod, ClusterView, Node
from reconciler.api.device_views import DEVICE_VIEWS, ResourceClaim
from reconciler.api.pods.shape import Shape
from reconciler.api.quotas import Quota, decode_quota, is_claim_quota
from reconciler.api.views import Document, decode_document
from reconciler.kube import resources
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError, Forbidden, NotFound
from reconciler.kube.resources import DRA_KINDS, NODES, PODS, ROLESETS, STORMSERVICES, Resource
from reconciler.placement.engine import Engine
from reconciler.runtime.placement import device_watches
from stormray.common.connection import views

DECODERS: dict[Resource, Callable[[bytes | Raw], ClusterView]] = {
    NODES: cluster_views.decode_node,
    PODS: cluster_views.decode_cluster_pod,
    resources.CLAIMS: cluster_views.decode_claim,
    resources.VOLUMES: cluster_views.decode_volume,
    resources.PRIORITY_CLASSES: cluster_views.decode_priority_class,
    resources.RUNTIME_CLASSES: cluster_views.decode_runtime_class,
    resources.QUOTAS: decode_quota,
    **device_watches.DECODERS,
}


@dataclass
class ClusterSnapshot:
    """Everything that placement reads of a cluster, and notes on what could not be read."""

    nodes: list[Node] = field(default_factory=list)
    pods: list[ClusterPod] = field(default_factory=list)
    # Claims, volumes, classes, quotas and DRA's objects.
    catalog: list[ClusterView] = field(default_factory=list)
    # What the reader should know about how complete this is.
    notes: list[str] = field(default_factory=list)
    # By namespace and template hash, what admission makes of a pod, where the API server has been asked.
    admissions: dict[str, dict[str, Shape]] = field(default_factory=dict)
    # The StormServices and RoleSets, as far as they are known, and why the rest could not be listed.
    services: list[Document] = field(default_factory=list)
    rolesets: list[Document] = field(default_factory=list)
    unlisted: str = ""
    # Whether it was read from a file.
    dumped: bool = False
    # Whether DRA's objects were listed, even if there are none.
    devices_readable: bool = False

    def add(self, view: ClusterView) -> None:
        if isinstance(view, Node):
            self.nodes.append(view)
        elif isinstance(view, ClusterPod):
            self.pods.append(view)
        else:
            self.catalog.append(view)

    def rolesets_on(self, nodes: Container[str]) -> list[Document]:
        """Those that have a pod on one of the nodes."""
        pods = (pod for pod in self.pods if pod.node in nodes and not pod.finished)
        names = {(pod.namespace, pod.labels.get(keys.ROLESET_NAME)) for pod in pods}
        return [each for each in self.rolesets if (each.namespace, each.name) in names]

    def without(self, pods: Iterable[ClusterPod]) -> "ClusterSnapshot":
        """A copy, with the same list of notes, in which these pods and their claims have gone."""
        names = {(pod.namespace, pod.name) for pod in pods}
        limits = (one for each in self.catalog if isinstance(each, Quota) for one in each.limits)
        charged = self.with_devices() if names and any(is_claim_quota(each.key) for each in limits) else self
        gone = [pod for pod in charged.pods if (pod.namespace, pod.name) in names]
        kept = (
            e for e in self.catalog if not (isinstance(e, ResourceClaim) and (e.namespace, e.pod) in names)
        )
        return replace(
            self,
            pods=[pod for pod in self.pods if (pod.namespace, pod.name) not in names],
            catalog=[quota_without(each, gone) if isinstance(each, Quota) else each for each in kept],
        )

    def with_devices(self) -> "ClusterSnapshot":
        """A copy for reading, whose nodes and pods have their DRA devices among their resources.

        A claim that is no one pod's is among the pods.
        """
        if not any(isinstance(each, DEVICE_VIEWS) for each in self.catalog):
            return self
        engine = Engine()
        for view in (*self.catalog, *self.nodes, *self.pods):
            engine.observe(None, view, 0.0)
        state = engine.state
        nodes = [state.cache.table.get(each.name) or each for each in self.nodes]
        return replace(self, nodes=nodes, pods=[e.pod for pods in state.pods.values() for e in pods.values()])


def quota_without(quota: Quota, removed: Sequence[ClusterPod]) -> Quota:
    """The quota, with what the removed pods are charged given back.

    A dump shows their requests alone, so an entry with a scope or on limits is given back whole.
    """
    pods = [pod for pod in removed if pod.namespace == quota.namespace and not pod.finished]
    limits = []
    for each in quota.limits if pods else ():
        freed = sum(dict(pod.charged).get(each.resource, 0) for pod in pods)
        limits.append(each._replace(used=0 if quota.scopes or each.of_limits else max(each.used - freed, 0)))
    return structs.replace(quota, limits=tuple(limits)) if pods else quota


async def read_cluster(client: Client, kinds: Iterable[Resource] = DECODERS) -> ClusterSnapshot:
    """Without nodes or pods every answer would be wrong. The other kinds only refine it."""
    cluster, listed = ClusterSnapshot(), set[Resource]()
    for resource in kinds:
        try:
            for view in await views(client, resource, DECODERS[resource]):
                cluster.add(view)
            listed.add(resource)
        except ApiError as error:
            if error.code == 404 and resource in DRA_KINDS:
                continue
            if error.code != 403 or resource in (NODES, PODS):
                raise
            cluster.notes.append(f"you may not list {resource.plural}, so they are not taken into account")
    cluster.devices_readable = listed.issuperset(DRA_KINDS)
    if not cluster.devices_readable:
        cluster.catalog = [each for each in cluster.catalog if not isinstance(each, DEVICE_VIEWS)]
    return cluster


async def read_specs(client: Client, cluster: ClusterSnapshot, namespace: str | None) -> None:
    """Adds the StormServices and RoleSets of the whole cluster, or else those of `namespace`, or none."""
    for resource, found in ((STORMSERVICES, cluster.services), (ROLESETS, cluster.rolesets)):
        for where in dict.fromkeys((None, namespace)):
            try:
                found += await views(client, resource, decode_document, where)
            except Forbidden:
                cluster.unlisted = cluster.unlisted or f"you may not list {resource.plural} in all namespaces"
                continue
            except NotFound:
                pass  # The CRDs are not installed yet.
            break
