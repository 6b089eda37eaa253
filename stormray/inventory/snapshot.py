"""A cluster at one moment, as the views that placement reads."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from msgspec import Raw

from reconciler.api import cluster_views
from reconciler.api.cluster_views import ClusterPod, ClusterView, Node
from reconciler.api.pods.shape import Shape
from reconciler.api.quotas import decode_quota
from reconciler.kube import resources
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.resources import NODES, PODS, Resource
from stormray.common.connection import views

DECODERS: dict[Resource, Callable[[bytes | Raw], ClusterView]] = {
    NODES: cluster_views.decode_node,
    PODS: cluster_views.decode_cluster_pod,
    resources.CLAIMS: cluster_views.decode_claim,
    resources.VOLUMES: cluster_views.decode_volume,
    resources.PRIORITY_CLASSES: cluster_views.decode_priority_class,
    resources.RUNTIME_CLASSES: cluster_views.decode_runtime_class,
    resources.QUOTAS: decode_quota,
}


@dataclass
class ClusterSnapshot:
    """Everything that placement reads of a cluster, and notes on what could not be read."""

    nodes: list[Node] = field(default_factory=list)
    pods: list[ClusterPod] = field(default_factory=list)
    # Claims, volumes, classes and quotas.
    catalog: list[ClusterView] = field(default_factory=list)
    # What the reader should know about how complete this is.
    notes: list[str] = field(default_factory=list)
    # By namespace and template hash, what admission makes of a pod, where the API server has been asked.
    admissions: dict[str, dict[str, Shape]] = field(default_factory=dict)

    def add(self, view: ClusterView) -> None:
        if isinstance(view, Node):
            self.nodes.append(view)
        elif isinstance(view, ClusterPod):
            self.pods.append(view)
        else:
            self.catalog.append(view)


async def read_cluster(client: Client, kinds: Iterable[Resource] = DECODERS) -> ClusterSnapshot:
    """Without nodes or pods every answer would be wrong. The other kinds only refine it."""
    cluster = ClusterSnapshot()
    for resource in kinds:
        try:
            for view in await views(client, resource, DECODERS[resource]):
                cluster.add(view)
        except ApiError as error:
            if error.code != 403 or resource in (NODES, PODS):
                raise
            cluster.notes.append(f"you may not list {resource.plural}, so they are not taken into account")
    return cluster
