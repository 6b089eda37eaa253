"""The slim reader of stored statuses, for those that read one of every RoleSet or StormService.

A service's reconcile and the metrics do, and the full models take several times as long.
"""

import math
from datetime import datetime
from functools import lru_cache
from typing import TypeVar

from msgspec import DecodeError, Struct, json

from reconciler.api.encoded import remembered
from reconciler.api.placement import Nominated
from reconciler.plan.conditions import Reason, Type, nominated_in

S = TypeVar("S")


class ConditionView(Struct, rename="camel", frozen=True, gc=False):
    """One stored condition."""

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None
    last_update_time: str | None = None


ABSENT = ConditionView()


class RoleView(Struct, rename="camel", frozen=True, gc=False):
    """One role's stored counts."""

    name: str = ""
    replicas: int = 0
    ready_replicas: int = 0
    not_ready_replicas: int = 0
    updated_replicas: int = 0
    updated_ready_replicas: int = 0
    draining_replicas: int = 0


class StatusView(Struct, rename="camel", frozen=True, gc=False):
    """A stored status. A RoleSet's has `roles`, and a StormService's the fields after that."""

    conditions: tuple[ConditionView, ...] = ()
    roles: tuple[RoleView, ...] = ()
    role_statuses: tuple[RoleView, ...] = ()
    current_revision: str = ""
    update_revision: str = ""

    def holding(self) -> set[str]:
        return {each.type for each in self.conditions if each.status == "True"}

    def get(self, kind: str) -> ConditionView:
        """Of two conditions of one type, the first counts."""
        return next((each for each in self.conditions if each.type == kind), ABSENT)


def read_view(encoded: bytes, shape: type[S]) -> S:
    """Users can write these, and one that makes no sense must not stop a watch."""
    try:
        return json.decode(encoded, type=shape)
    except DecodeError:
        return shape()


class StatusSummary(Struct, frozen=True, cache_hash=True):
    """What a service needs of a RoleSet's status. It has no times or messages, so siblings' are equal."""

    ready: bool
    # These three are what `RoleSetStatus` calls so.
    resizing: bool
    has_been_ready: bool
    handled_generation: int
    # Each condition's type and status.
    conditions: frozenset[tuple[str, str]]
    # The reasons of the Placed and Stranded conditions.
    placement: str | None
    stranding: str | None
    roles: tuple[RoleView, ...]
    nominated: Nominated | None = None

    @property
    def has_served(self) -> bool:
        """Whether it has been Ready, or every role has had a ready replica."""
        return self.has_been_ready or (Type.SERVED, "True") in self.conditions


@lru_cache(maxsize=256)
def _shared(summary: StatusSummary) -> StatusSummary:
    return summary


@remembered
def summary_of(encoded: bytes) -> StatusSummary:
    status = read_view(encoded, StatusView)
    ready, reconciled = Type.READY in status.holding(), status.get(Type.RECONCILED)
    placed, stranded = status.get(Type.PLACED), status.get(Type.STRANDED)
    nominated = status.get(Type.NOMINATED)
    generation = reconciled.message.removeprefix("generation ")
    summary = StatusSummary(
        ready,
        reconciled.reason == Reason.RESIZING,
        ready if reconciled is ABSENT else reconciled.reason != Reason.STARTING,
        int(generation) if generation.isdecimal() else 0,
        frozenset({each.type: each.status for each in reversed(status.conditions)}.items()),
        None if placed is ABSENT else placed.reason,
        None if stranded is ABSENT else stranded.reason,
        status.roles,
        nominated_in(nominated.reason, nominated.message) if nominated.status == "True" else None,
    )
    return _shared(summary)


def epoch_seconds(timestamp: str | None, default: float) -> float:
    """A stored time in seconds since the epoch, or `default` if it is not a time."""
    try:
        return datetime.fromisoformat(timestamp or "").timestamp()
    except (ValueError, OverflowError):
        return default


def seconds_between(earlier: str | None, later: str) -> int:
    """0 if either is not a time, or if the clock has been set back."""
    return int(max(epoch_seconds(later, -math.inf) - epoch_seconds(earlier, math.inf), 0))
