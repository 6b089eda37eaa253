"""Who holds a resource on some nodes, in words for a status."""

from collections import Counter

import numpy as np

from reconciler.api import keys
from reconciler.placement.cluster.allocations import Allocation
from reconciler.placement.cluster.arrays import Mask
from reconciler.placement.cluster.cache import ClusterCache

# A message is worded for every waiting group, so it reads no more nodes than this.
_READ = 32
_NAMED = 3


def holders_of(cache: ClusterCache, resource: str, nodes: Mask, namespace: str) -> str:
    """The largest holders, for a reader in `namespace`. Of another namespace they learn only its name."""
    by_name, held = cache.table.topology.by_name, Counter[str]()
    rows = by_name[np.flatnonzero(nodes[by_name])].tolist()
    for row in rows[:_READ]:
        for allocation in cache.allocations(cache.table.at(row).name):
            if amount := dict(allocation.requests).get(resource):
                held[_holder(allocation, namespace)] += amount
    names = sorted(held, key=lambda name: (-held[name], name))
    more = names and (len(names) > _NAMED or len(rows) > _READ)
    return ", ".join(names[:_NAMED]) + (" and others" if more else "")


def _holder(allocation: Allocation, namespace: str) -> str:
    if allocation.namespace != namespace:
        return f"namespace {allocation.namespace}"
    if service := allocation.labels.get(keys.SERVICE_NAME):
        return f"StormService {service}"
    if roleset := allocation.labels.get(keys.ROLESET_NAME):
        return f"RoleSet {roleset}"
    if " " in allocation.name:
        # A claim that counts as a pod of its own is named with its kind.
        return allocation.name
    return f"pod {allocation.name}" if allocation.name else "the successor of a RoleSet"
