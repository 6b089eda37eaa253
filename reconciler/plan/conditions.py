"""Conditions whose times move only when they change."""

from collections.abc import Iterable
from functools import lru_cache

from reconciler.api.models.statuses import Condition, Status

MESSAGE_LIMIT = 1024


@lru_cache(maxsize=256)
def condition(kind: str, holds: bool, reason: str, message: str = "") -> Condition:
    short = message if len(message) <= MESSAGE_LIMIT else message[: MESSAGE_LIMIT - 3] + "..."
    return Condition(type=kind, status=str(holds), reason=reason, message=short)


def with_timestamps(conditions: Iterable[Condition | None], before: Status, now: str) -> list[Condition]:
    result = []
    for new in filter(None, conditions):
        old = before.condition(new.type)
        if old and (old.status, old.reason, old.message) == (new.status, new.reason, new.message):
            result.append(old)
        else:
            since = old.last_transition_time if old and old.status == new.status else None
            result.append(
                new.model_copy(update={"last_transition_time": since or now, "last_update_time": now})
            )
    return result
