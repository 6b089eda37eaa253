"""Nodes that are being emptied on purpose."""

from reconciler.api.cluster_views import Node
from reconciler.placement.footing import homes_of
from reconciler.placement.groups import Group
from reconciler.placement.state import State

# Those of a cordon, of the Cluster Autoscaler and of Karpenter.
_TAINTS = ("node.kubernetes.io/unschedulable", "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")


def note_node(state: State, name: str, node: Node | None) -> None:
    if node and any(taint.key in _TAINTS for taint in node.taints):
        state.drained.add(name)
    else:
        state.drained.discard(name)


def drained_around(state: State, group: Group) -> tuple[str, ...]:
    """Those inside every domain that the group is required to stay in."""
    request, label = group.request, state.ledger.table.label
    keys = [each.key for each in (request.colocation, *request.spread) if each and each.required]
    homes = {key: homes[0] for key in keys if (homes := homes_of(state, group, key))}
    inside = (name for name in state.drained if all(label(name, key) == home for key, home in homes.items()))
    return tuple(sorted(inside)) if homes else ()
