"""Capacity that a group holds before its pods exist: for named pods, and for pods yet to be named."""

from collections import Counter
from typing import Any, NoReturn

from msgspec import Struct

from reconciler.api.pins import Pin
from reconciler.api.placement import PendingPod
from reconciler.placement.cluster.allocations import Allocation
from reconciler.placement.cluster.cache import ClusterCache, Transaction


class _Nothing(dict[Any, Any]):
    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise TypeError("the shared empty dict cannot be filled")


# Most groups are at rest, and empty dicts of their own would be much of their memory.
NOTHING = _Nothing()


class Reservation(Struct, eq=False, gc=False):
    """The pin that a pending pod was given, with the capacity that it holds until the pod is seen."""

    pod: PendingPod
    pin: Pin
    # None for a pod that is left to kube-scheduler.
    allocation: Allocation | None
    expires: float
    # Once the shard has stopped asking for the pod: a version by which that was created, if it was.
    version: int = 0


class ReservedCapacity(Struct, eq=False, gc=False):
    """Capacity that is kept, by role, for pods that nobody has asked for yet."""

    by_role: dict[str, list[Allocation]] = NOTHING
    expires: float = 0.0

    def __len__(self) -> int:
        return sum(map(len, self.by_role.values())) if self.by_role else 0

    def keep(self, role: str, allocation: Allocation) -> None:
        """Takes over an allocation that is in the cache."""
        self.by_role = self.by_role or {}
        self.by_role.setdefault(role, []).append(allocation)

    def trim(self, cache: ClusterCache, limits: dict[str, int]) -> None:
        """Frees the newest allocations of each role that has more than its limit."""
        for role, allocations in self.by_role.items():
            while len(allocations) > max(0, limits.get(role, 0)):
                cache.remove(allocations.pop())
        if not self:
            self.by_role = NOTHING


class Borrowed(list[tuple[ReservedCapacity, str, Allocation]]):
    """Reserved capacity that a transaction has freed for the pods that it was kept for.

    Its owners are changed only by `spend`, so an attempt that fails has nothing to give back.
    """

    def take(self, transaction: Transaction, reserved: ReservedCapacity, role: str, most: int) -> list[str]:
        """Frees up to `most` of the role's allocations, the newest first, and returns their nodes."""
        allocations = reserved.by_role.get(role, [])[: -max(most, 0) - 1 : -1]
        for allocation in allocations:
            transaction.apply(allocation, -1)
            self.append((reserved, role, allocation))
        return [allocation.node for allocation in allocations]

    def spend(self, cache: ClusterCache, used: Counter[tuple[str, str]]) -> None:
        """Gives the owners back what is left after assignments, which `used` counts by role and node.

        Each assignment uses up one allocation of its role: the one on its own node, if there is one.
        """
        left = Counter(role for _, role, _ in self)
        left.subtract(role for role, _ in used.elements())
        for reserved, role, _ in self:
            reserved.by_role[role].pop()
        for reserved, role, allocation in reversed(self):
            row = cache.table.row.get(allocation.node)
            if used[role, allocation.node] > 0:
                used[role, allocation.node] -= 1
            elif left[role] > 0 and row is not None and cache.table.fits(row, allocation.requests):
                left[role] -= 1
                cache.add(allocation)
                reserved.keep(role, allocation)
