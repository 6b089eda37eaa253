"""The pin of a pod that has a seat."""

import numpy as np

from reconciler.api import keys
from reconciler.api.cluster_views import Node
from reconciler.api.pins import Pin
from reconciler.api.placement import GroupRequest
from reconciler.placement.cluster.pod_info import PodInfo
from reconciler.placement.cluster.topology import Mask, Topology

KARPENTER_POOL = "karpenter.sh/nodepool"


def pin_for(request: GroupRequest, role: str, need: PodInfo, node: Node) -> Pin:
    mode = request.pin
    if mode == "None":
        return Pin("None")
    by_name = mode == "Node" or (mode == "Auto" and KARPENTER_POOL not in node.labels)
    if by_name and not need.shape.unmodelled:
        return Pin("Node", node.name)
    labels = tuple((key, node.labels[key]) for key in pinned_keys(request, role, need) if key in node.labels)
    return Pin("Domain", node.name, labels)


def pinned_by_label(layout: Topology, request: GroupRequest, need: PodInfo) -> Mask:
    """The nodes for which `pin_for` gives no `Node` pin."""
    if request.pin in ("Domain", "None") or need.shape.unmodelled:
        return layout.mask("all", lambda: np.ones_like(layout.carrying(())))
    if request.pin == "Auto":
        return layout.carrying((KARPENTER_POOL,))
    return layout.mask("none", lambda: np.zeros_like(layout.carrying(())))


def pinned_keys(request: GroupRequest, role: str, need: PodInfo) -> tuple[str, ...]:
    """The labels that a `Domain` pin requires."""
    if request.pin == "None":
        return ()
    found = [policy.key for policy in (request.colocation, *request.spread, request.nesting(role)) if policy]
    rules = need.shape.spread
    # Left to choose the domain, the scheduler would count outgoing pods. But a narrower pin could
    # take it below minDomains, and one to a host would be a node pin by another name.
    if not any(rule.hard and rule.honors_affinity and rule.min_domains > 1 for rule in rules):
        found += (
            rule.key
            for rule in rules
            if rule.key != keys.HOSTNAME and (rule.hard or not need.shape.unmodelled)
        )
    return tuple(dict.fromkeys(found))
