"""The pin of a pod that has been assigned a node."""

import numpy as np

from reconciler.api import keys
from reconciler.api.cluster_views import Node
from reconciler.api.pins import Pin
from reconciler.api.placement import GroupRequest
from reconciler.placement.cluster.arrays import Mask
from reconciler.placement.cluster.pod_info import PodInfo
from reconciler.placement.cluster.topology import NodeTopology

KARPENTER_POOL = "karpenter.sh/nodepool"


def pin_for(request: GroupRequest, role: str, info: PodInfo, node: Node) -> Pin:
    """A pin to the node itself where that is safe and allowed, and otherwise to the node's domains."""
    mode = request.pin
    if mode == "None":
        return Pin("None")
    by_name = mode == "Node" or (mode == "Auto" and KARPENTER_POOL not in node.labels)
    if by_name and not info.shape.unmodelled:
        return Pin("Node", node.name)
    labels = tuple((key, node.labels[key]) for key in pinned_keys(request, role, info) if key in node.labels)
    return Pin("Domain", node.name, labels)


def pinned_by_label(topology: NodeTopology, request: GroupRequest, info: PodInfo) -> Mask:
    """The nodes for which `pin_for` gives no `Node` pin."""
    if request.pin in ("Domain", "None") or info.shape.unmodelled:
        return topology.present
    if request.pin == "Auto":
        return topology.carrying((KARPENTER_POOL,))
    return topology.mask("none", lambda: np.zeros_like(topology.present))


def pinned_keys(request: GroupRequest, role: str, info: PodInfo) -> tuple[str, ...]:
    """The labels that a `Domain` pin requires."""
    if request.pin == "None":
        return ()
    outer = () if role in request.exempt else (request.colocation, *request.spread)
    found = [policy.key for policy in (*outer, request.nesting(role)) if policy]
    rules = info.shape.spread
    # Left to choose the domain, the scheduler would count outgoing pods. But a narrower pin could
    # take it below minDomains, and one to a host would be a node pin by another name.
    if not any(rule.hard and rule.honors_affinity and rule.min_domains > 1 for rule in rules):
        found += (
            rule.key
            for rule in rules
            if rule.key != keys.HOSTNAME and (rule.hard or not info.shape.unmodelled)
        )
    return tuple(dict.fromkeys(found))
