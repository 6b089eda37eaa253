"""Whether the pods of one node all get their devices, whichever kube-scheduler picks for each.

It gives a pod the first devices that match, even those that are another pod's only choice. Where one
pod is choosier than another and both are about to be created, `cycle.device_order` has it go first.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from reconciler.api import keys
from reconciler.api.pods.requests import Amounts
from reconciler.placement.cluster.allocations import ASSUMED, RESERVED, Allocation
from reconciler.placement.cluster.cache import ClusterCache
from reconciler.placement.solver.pod_classes import PodClass


class _Claimant(NamedTuple):
    """A pod that has no devices yet."""

    requests: Amounts
    # Whether it will be created only later, or may be.
    late: bool


def is_contested(cache: ClusterCache, pods: PodClass, row: int) -> bool:
    """Whether one more of the pods could be given devices that another on the node needs, or lose its own."""
    catalog, node = cache.resolver.devices, cache.table.at(row).name
    if len(profile := catalog.inventory.profile(node)) < 2:
        return False
    resources, new = catalog.resources, _Claimant(pods.info.shape.requests, pods.extras.starts_later)
    claimants = [new, *_claimants(cache.allocations(node), pods)]
    for own in claimants:
        rivals = [
            each
            for each in claimants
            if each is not own
            and (own.late or not (each.late or resources.is_choosier(own.requests, each.requests)))
        ]
        for name, _ in own.requests:
            at_risk = sum(resources.could_take(profile, each.requests).get(name, 0) for each in rivals)
            # What the others have promised each other already is not the new pod's concern.
            concerned = name in dict(new.requests) or name in resources.could_take(profile, new.requests)
            if (
                at_risk
                and concerned
                and at_risk > cache.table.free(name)[row] - dict(new.requests).get(name, 0)
            ):
                return True
    return False


def _claimants(allocations: Iterable[Allocation], pods: PodClass) -> Iterator[_Claimant]:
    group = pods.namespace, pods.labels[keys.ROLESET_NAME]
    for each in allocations:
        if each.status in (ASSUMED, RESERVED) and each.pod.extras.charged is not None:
            kept = each.status is RESERVED and (each.namespace, each.labels.get(keys.ROLESET_NAME)) != group
            yield _Claimant(each.requests, kept or each.pod.extras.starts_later)
