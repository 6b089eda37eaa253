"""What the engine remembers of a group for as long as it lacks pods."""

from msgspec import Struct

from reconciler.api.placement import Nominated, Place, Stuck
from reconciler.placement.cluster.allocations import Allocation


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
    # When it began to wait, which may have been before this engine started.
    waiting_since: float = 0.0
    # How many nominations have lapsed, their domains, and until when it gets no other.
    lapses: int = 0
    lapsed_in: tuple[Place, ...] = ()
    lapsed_until: float = 0.0


class Clearing(Struct, eq=False):
    """Nodes on which pods are being deleted so that one group can run whole.

    kube-scheduler would give the freed capacity to any delegated pod, so none that could use it is created
    meanwhile, unless it has a higher priority.
    """

    nodes: frozenset[str]
    priority: int
    expires: float


class Nomination(Struct, eq=False):
    """The nodes of one domain that are kept for a waiting group, and what is done to clear them.

    Groups and pods are named by namespace and name.
    """

    nominated: Nominated
    nodes: frozenset[str]
    # Groups of at most this priority are kept out. It is infinite until the group has asked after a restart.
    priority: float
    # When it last came nearer to holding its group, and how much was then in the way.
    progressed: float
    in_the_way: int = 0
    made: float = 0.0
    # When its group was last found to need it, by a search or because its own pods were going.
    needed: float = 0.0
    # The groups to move, those to preempt, and the other owners' pods that kube-scheduler is to preempt.
    moves: tuple[tuple[str, str], ...] = ()
    preemptions: tuple[tuple[str, str], ...] = ()
    pods: tuple[tuple[str, str], ...] = ()
    # The groups whose successors must keep off all nominated nodes, whatever their priority.
    vacating: frozenset[tuple[str, str]] = frozenset()
    # Whether the group's status stores it, and it has been checked since. Until then nothing is touched.
    confirmed: bool = False
    # It is known only from a stored status, so `nodes` is its whole domain.
    restored: bool = False
    # What its group's pods would take on those nodes. Empty if the group is starving.
    planned: tuple[Allocation, ...] = ()
    # Whether that is what other nominations leave over.
    shared: bool = False

    @property
    def harms(self) -> bool:
        """Whether groups are, or have been, moved or preempted for it."""
        return self.nominated.reason in ("Moving", "Preempting")

    @property
    def starving(self) -> bool:
        return self.nominated.reason == "Starving"
