"""Spacing the passes of very large objects.

A pass reads all of an owner's children, and each child's change asks for one. Without a limit, one huge
service or RoleSet would keep a shard busy for as long as anything in it stirs.
"""

from collections.abc import Hashable

CHILDREN_PER_SECOND = 5_000
# An owner that has been quiet may read this many seconds' worth at once. Small ones never read more.
CREDIT_SECONDS = 1.0


class Pacing:
    def __init__(self) -> None:
        # By owner, when its passes so far will have been paid for.
        self._paid_at: dict[Hashable, float] = {}

    def charge(self, owner: Hashable, children: int, now: float) -> None:
        """The debt is never more than one pass beyond the credit, however many were let through."""
        owed = min(max(self._paid_at.get(owner, now) - now, 0.0), CREDIT_SECONDS)
        self._paid_at[owner] = now + owed + children / CHILDREN_PER_SECOND

    def delay(self, owner: Hashable, now: float) -> float:
        return max(self._paid_at.get(owner, now) - now - CREDIT_SECONDS, 0.0)

    def forget(self, owner: Hashable) -> None:
        self._paid_at.pop(owner, None)
