"""How a shard reaches the placement actor, wherever that runs, and what they send each other."""

from typing import Protocol

from msgspec import Struct

from reconciler.api.disruption import ServiceDecision, ServiceRequest
from reconciler.api.outage import Outage
from reconciler.api.placement import Decision, GroupRequest, RebalanceRequest, Relocation, ScaleInRequest
from reconciler.runtime.log_context import Subject

Request = GroupRequest | ScaleInRequest | RebalanceRequest | ServiceRequest


class PlacementUnavailable(Exception):
    """The placement actor is starting, restarting or gone."""


def is_repair(request: GroupRequest) -> bool:
    """A group that was serving lacks pods. New groups pack better together, but this waits for none."""
    return request.has_been_ready and bool(request.wanted)


def owner_of(request: Request) -> Subject:
    """The kind, namespace and name of the object that makes the request."""
    match request:
        case GroupRequest() | ScaleInRequest(kind="Pod"):
            return "RoleSet", request.namespace, request.name
    return "StormService", request.namespace, request.name


class PlacementCall(Struct):
    """One batch of requests from a shard to placement."""

    shard: int
    # The shard's process. A new one knows nothing of what its predecessor asked for.
    incarnation: str
    requests: list[GroupRequest]
    # UIDs of groups and services that are gone, or no longer planned.
    released: list[str]
    # The newest pod version that these requests take for granted.
    pod_version: int
    scale_ins: list[ScaleInRequest] = []
    rebalances: list[RebalanceRequest] = []
    services: list[ServiceRequest] = []


class PlacementAnswer(Struct):
    """Placement's reply to a `PlacementCall`, or to a long poll for wake-ups."""

    # The placement actor's process. A new one must be sent every request again.
    epoch: str
    decisions: dict[str, Decision] = {}
    # By the owner's UID. None while placement cannot tell yet.
    chosen: dict[str, tuple[str, ...] | None] = {}
    # UIDs of groups and services that should ask again.
    woken: list[str] = []
    # Only with wake-ups.
    outage: Outage | None = None
    # What the next poll passes, to be answered only when there is more news.
    cursor: str = ""
    # By the service's UID. None while placement cannot tell yet.
    moves: dict[str, tuple[Relocation, ...] | None] = {}
    # By the service's UID.
    orders: dict[str, ServiceDecision] = {}


class PlacementPort(Protocol):
    """The way to the placement actor. It takes a `PlacementCall` and returns `PlacementAnswer`s, encoded."""

    async def place(self, batch: bytes) -> bytes: ...

    async def wakeups(self, shard: int, cursor: str) -> bytes: ...
