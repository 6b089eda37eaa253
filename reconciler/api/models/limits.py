"""Sizes past which an object is refused, so that a typo cannot exhaust a shard or the cluster."""

from typing import Final

from reconciler.api.errors import InvalidSpec

ROLES: Final = 100
ROLESETS: Final = 20_000
# Placement solves a group in one go, and has to renew its Lease in between.
PODS_IN_ROLESET: Final = 5_000
# Kubernetes supports no more in a whole cluster.
PODS_IN_SERVICE: Final = 150_000


def check(count: int, limit: int, field: str, what: str) -> None:
    if count > limit:
        raise InvalidSpec(field, f"asks for {count:,} {what}", f"the limit is {limit:,}")
