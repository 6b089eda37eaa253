"""Surge and unavailability budgets, for RoleSets and for the replicas of a role alike."""

import re
from dataclasses import dataclass

from reconciler.api.errors import InvalidSpec
from reconciler.api.models.specs import BudgetFields


@dataclass(frozen=True)
class Budget:
    """A desired count of replicas, with its maxSurge and maxUnavailable resolved to numbers."""

    desired: int
    surge: int = 0
    unavailable: int = 1

    @property
    def floor(self) -> int:
        """Ready replicas are not removed below this many."""
        return max(self.desired - self.unavailable, 0)

    @property
    def ceiling(self) -> int:
        """Creation stops at this many objects, terminating ones included."""
        return self.desired + self.surge


def resolve_budget(replicas: int, budgets: BudgetFields, path: str) -> Budget:
    desired = max(replicas, 0)
    surge = rounded_up(budgets.max_surge, desired, f"{path}.maxSurge")
    unavailable = min(_hundredths(budgets.max_unavailable, desired, f"{path}.maxUnavailable") // 100, desired)
    return Budget(desired, surge, unavailable if surge or unavailable else 1)


def rounded_up(value: int | str | None, desired: int, field: str) -> int:
    """A number, or a percentage of `desired`."""
    return -(-_hundredths(value, desired, field) // 100)


def _hundredths(value: int | str | None, desired: int, field: str) -> int:
    if value is None:
        return 0
    if isinstance(value, int) and value >= 0:
        return value * 100
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}%", value):
        return int(value[:-1]) * desired
    raise InvalidSpec(field, f"is {value!r}", "use a whole number such as 1 or a percentage such as 25%")
