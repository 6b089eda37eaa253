"""What placement tells the shards about nodes that are down."""

from msgspec import Struct


class Outage(Struct, frozen=True):
    """The nodes that are lost, and those whose failure is in doubt."""

    # Down or deleted for longer than the grace period.
    lost: frozenset[str] = frozenset()
    # Down together in such numbers that the control plane is the likelier cause. Then none is lost.
    doubted: frozenset[str] = frozenset()
    # Placement has not said yet, or has stopped answering. `doubted` is then what it said last.
    stale: bool = False
