"""A cluster as a tree of domains and nodes, with their GPUs and the groups on them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import astuple, replace

from reconciler.api import keys
from reconciler.api.cluster_views import ClusterPod, Node
from reconciler.api.pods.requests import Amounts, is_accelerator
from stormray.inventory.snapshot import ClusterSnapshot

_CLOSED = {
    "node.kubernetes.io/unschedulable": "cordoned",
    "node.kubernetes.io/not-ready": "not ready",
    "node.kubernetes.io/unreachable": "unreachable",
}


class Gpus(Struct, frozen=True):
    """The GPUs of a node, a domain or the cluster, by their use."""

    total: int = 0
    used: int = 0
    free: int = 0
    # Idle on a node that takes no new pod.
    unavailable: int = 0


class Share(Struct, frozen=True):
    """What one group has in one place."""

    namespace: str
    name: str
    # Empty for a RoleSet that stands alone.
    service: str
    pods: int
    gpus: int


class Area(Struct, kw_only=True):
    """The cluster, a domain or a node."""

    # `cluster`, `domain` or `node`.
    kind: str
    # A domain's label.
    key: str = ""
    # Null for the cluster, and for the domain of the nodes that lack the label.
    name: str | None = None
    nodes: int
    gpus: Gpus
    groups: list[Share]
    # Why a node takes no new pod.
    closed: str = ""
    taints: list[str] = []
    children: list["Area"] = []

    @property
    def other_gpus(self) -> int:
        """In use by pods of no group that is shown."""
        return self.gpus.used - sum(share.gpus for share in self.groups)

    def walk(self) -> Iterator["Area"]:
        yield self
        for child in self.children:
            yield from child.walk()


def gpus_in(amounts: Amounts) -> int:
    return sum(amount for name, amount in amounts if is_accelerator(name))


def natural(name: str) -> list[tuple[str, int]]:
    """Sorts r2 before r10."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d{0,18})", name)]


def topology_tree(cluster: ClusterSnapshot, levels: Sequence[str], namespace: str | None = None) -> Area:
    """Only the groups of `namespace` are named. Every pod's GPUs count."""
    cluster = cluster.with_devices()
    pods_by_node: dict[str, list[ClusterPod]] = defaultdict(list)
    for pod in cluster.pods:
        # As for the planner, a pod that is pinned and not yet bound is assumed on its node.
        assumed = "" if pod.terminating else pod.nominated_node or pod.planned_node
        if not pod.finished:
            pods_by_node[pod.node or assumed].append(pod)
    nodes = sorted(cluster.nodes, key=lambda node: natural(node.name))
    drawn = {node.name: _node(node, pods_by_node[node.name], namespace) for node in nodes}

    def divide(members: Sequence[Node], remaining: Sequence[str]) -> list[Area]:
        if not remaining:
            return [drawn[node.name] for node in members]
        parts: dict[str | None, list[Node]] = defaultdict(list)
        for node in members:
            parts[node.labels.get(remaining[0])].append(node)
        return [
            _sum("domain", divide(parts[name], remaining[1:]), remaining[0], name)
            for name in sorted(parts, key=lambda name: (name is None, natural(name or "")))
        ]

    return _sum("cluster", divide(nodes, levels))


def _node(node: Node, pods: Sequence[ClusterPod], namespace: str | None) -> Area:
    total, used = gpus_in(node.allocatable), sum(gpus_in(pod.requests) for pod in pods)
    closed = ", ".join(dict.fromkeys(_CLOSED[taint.key] for taint in node.taints if taint.key in _CLOSED))
    idle = max(total - used, 0)
    shares = (
        Share(pod.namespace, group, pod.labels.get(keys.SERVICE_NAME, ""), 1, gpus_in(pod.requests))
        for pod in pods
        if (group := pod.labels.get(keys.ROLESET_NAME)) and namespace in (None, pod.namespace)
    )
    return Area(
        kind="node",
        name=node.name,
        nodes=1,
        gpus=Gpus(total, used, 0 if closed else idle, idle if closed else 0),
        groups=_merged(shares),
        closed=closed,
        taints=[
            f"{taint.key}{'=' if taint.value else ''}{taint.value}:{taint.effect}"
            for taint in node.taints
            if taint.key not in _CLOSED
        ],
    )


def _sum(kind: str, children: list[Area], key: str = "", name: str | None = None) -> Area:
    return Area(
        kind=kind,
        key=key,
        name=name,
        nodes=sum(child.nodes for child in children),
        gpus=Gpus(*map(sum, zip(*(astuple(child.gpus) for child in children), strict=True))),
        groups=_merged(share for child in children for share in child.groups),
        children=children,
    )


def _merged(shares: Iterable[Share]) -> list[Share]:
    merged: dict[tuple[str, str], Share] = {}
    for share in shares:
        known = merged.get(key := (share.namespace, share.name))
        merged[key] = (
            replace(known, pods=known.pods + share.pods, gpus=known.gpus + share.gpus) if known else share
        )
    return [merged[key] for key in sorted(merged)]
