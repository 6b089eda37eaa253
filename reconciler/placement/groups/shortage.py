"""What the engine remembers of a group for as long as it lacks pods."""

from msgspec import Struct

from reconciler.api.placement import Stuck


class Shortage(Struct, eq=False, gc=False):
    """How long a group has been short, and what was last found about completing it."""

    since: float
    # When it was last seen whether it can be completed where it is, and when to see again.
    reviewed: float
    review_at: float
    # Since when it could not be. None while it could, and `since` until that has been looked at.
    stuck_since: float | None
    stuck: Stuck | None = None
    # Since when its delegated pods have had nodes that kube-scheduler could bind them to.
    fits_since: float | None = None


class Clearing(Struct, eq=False):
    """Nodes on which pods are being deleted so that one group can run whole.

    kube-scheduler would give the freed capacity to any delegated pod, so none that could use it is created
    meanwhile, unless it has a higher priority.
    """

    nodes: frozenset[str]
    priority: int
    expires: float
