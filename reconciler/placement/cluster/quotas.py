"""ResourceQuotas as capacity: what each namespace has used, and what has been promised in it."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from reconciler.api.cluster_views import ClusterPod
from reconciler.api.pods.shape import Shape
from reconciler.api.quotas import Quota, QuotaLimit
from reconciler.api.text import amount_text

# So many pods of each shape.
Demand = Mapping[Shape, int]


class Rollouts(NamedTuple):
    """The old pods whose share rollouts will use again. A quota's status may still count those `going`."""

    going: Counter[Shape]
    gone: Counter[Shape]


class NamespaceQuotas:
    """The quotas of one namespace, and the claims on them of pods that do not exist yet."""

    def __init__(self, pods: Iterable[ClusterPod]) -> None:
        self.by_name: dict[str, Quota] = {}
        # What its live pods request. A quota's status comes by another watch, and may not show them yet.
        self._requested = Counter[str]()
        self._claims: dict[Hashable, Demand] = {}
        self._claimed = Counter[Shape]()
        for pod in pods:
            self.count(pod, 1)

    def count(self, pod: ClusterPod, step: int) -> None:
        """Counts a pod in (+1) or out (-1)."""
        if not (pod.finished or pod.terminating):
            for name, amount in pod.charged:
                self._requested[name] += step * amount

    def claim(self, owner: Hashable, demand: Demand) -> bool:
        """Replaces an owner's claim. True if that gives some of it back."""
        before = self._claims.pop(owner, {})
        if demand:
            self._claims[owner] = demand
        if demand == before:
            return False
        self._claimed.update(demand)
        self._claimed -= Counter(before)
        return any(count > demand.get(shape, 0) for shape, count in before.items())

    def shortfall(self, owner: Hashable, demand: Demand, freed: Demand, rollouts: Rollouts) -> str:
        """Names the first quota that cannot admit `demand` in place of the owner's claim. Empty if all can.

        `freed` are pods that exist and would be deleted first.
        """
        for _, quota in sorted(self.by_name.items()):
            for limit in quota.limits:
                if not (needed := _charge(quota, limit, demand)):
                    continue
                counted = 0 if quota.scopes or limit.of_limits else self._requested[limit.resource]
                own = _charge(quota, limit, self._claims.get(owner, {})) + _charge(quota, limit, freed)
                used = max(limit.used, counted + _charge(quota, limit, rollouts.going))
                promised = _charge(quota, limit, self._claimed) + _charge(quota, limit, rollouts.gone)
                left = limit.hard - used - promised + own
                if needed > left:
                    needs, has, hard = (
                        amount_text(limit.resource, max(n, 0)) for n in (needed, left, limit.hard)
                    )
                    return (
                        f"needs {needs} {limit.key} of ResourceQuota {quota.name}, which has {has} of {hard} "
                        "left; raise the quota, or free some of it"
                    )
        return ""


def _charge(quota: Quota, limit: QuotaLimit, demand: Demand) -> int:
    return sum(limit.charge(shape) * count for shape, count in demand.items() if quota.covers(shape))
