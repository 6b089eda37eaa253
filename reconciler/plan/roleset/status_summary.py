"""What a service needs of a RoleSet's status. It is small, because a pass reads that of every RoleSet."""

from functools import lru_cache

from msgspec import Struct

from reconciler.api.encoded import remembered
from reconciler.api.models.parse import roleset_status
from reconciler.plan.roleset.node_loss import STRANDED


class RoleCounts(Struct, frozen=True, gc=False):
    name: str
    replicas: int
    ready: int
    not_ready: int
    updated: int
    updated_ready: int


class StatusSummary(Struct, frozen=True, cache_hash=True):
    ready: bool
    resizing: bool
    has_been_ready: bool
    handled_generation: int
    # Each condition's status, by its type.
    conditions: frozenset[tuple[str, str]]
    # The reasons of the Placed and Stranded conditions.
    placement: str | None
    stranding: str | None
    roles: tuple[RoleCounts, ...]


@lru_cache(maxsize=256)
def _shared(standing: StatusSummary) -> StatusSummary:
    return standing


@remembered
def summary_of(encoded: bytes) -> StatusSummary:
    status = roleset_status(encoded)
    # Of two conditions of one type, the first counts.
    by_type = {each.type: each for each in reversed(status.conditions)}
    return _shared(
        StatusSummary(
            status.holds("Ready"),
            status.resizing,
            status.has_been_ready,
            status.handled_generation,
            frozenset((kind, each.status) for kind, each in by_type.items()),
            by_type["Placed"].reason if "Placed" in by_type else None,
            by_type[STRANDED].reason if STRANDED in by_type else None,
            tuple(
                RoleCounts(
                    role.name,
                    role.replicas,
                    role.ready_replicas,
                    role.not_ready_replicas,
                    role.updated_replicas,
                    role.updated_ready_replicas,
                )
                for role in status.roles
            ),
        )
    )
