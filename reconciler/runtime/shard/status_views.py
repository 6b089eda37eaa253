"""The few fields of a stored object that metrics read. The full models take several times as long."""

import time
from datetime import datetime
from typing import TypeVar

import msgspec
from msgspec import Struct

S = TypeVar("S")


class _Wire(Struct, rename="camel", frozen=True, gc=False):
    pass


class ConditionView(_Wire, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    last_transition_time: str | None = None
    last_update_time: str | None = None


ABSENT = ConditionView()


class Conditions(_Wire, frozen=True):
    conditions: tuple[ConditionView, ...] = ()

    def holding(self) -> set[str]:
        return {each.type for each in self.conditions if each.status == "True"}

    def get(self, kind: str) -> ConditionView:
        return next((each for each in self.conditions if each.type == kind), ABSENT)


class RoleView(_Wire, frozen=True):
    replicas: int = 0
    updated_replicas: int = 0
    updated_ready_replicas: int = 0


class ServiceStatus(Conditions, frozen=True):
    current_revision: str = ""
    update_revision: str = ""
    role_statuses: tuple[RoleView, ...] = ()


class ServiceSpec(_Wire, frozen=True):
    paused: bool = False


def read(encoded: bytes, shape: type[S]) -> S:
    """Users can write these, and one that makes no sense must not stop a watch."""
    try:
        return msgspec.json.decode(encoded, type=shape)
    except msgspec.DecodeError:
        return shape()


def seconds(stamp: str | None) -> float:
    """The present, if it is not a time."""
    try:
        return datetime.fromisoformat(stamp or "").timestamp()
    except (ValueError, OverflowError):
        return time.time()
