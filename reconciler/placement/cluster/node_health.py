"""Whether a node is draining, briefly down or lost, and whether the control plane is in trouble."""

import math

from reconciler.api.cluster_views import Node
from reconciler.api.outage import Outage

# Kubernetes' node controller slows down at the same share. The loss of one zone in two stays below it.
SUSPICIOUS_SHARE = 0.55
# A deleted node counts as lost for this long, by which Kubernetes has removed its pods.
REMEMBER_SECONDS = 3600.0

_CORDONED = "node.kubernetes.io/unschedulable"
DOWN = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
CLOSED = (_CORDONED, *DOWN)
# The taints of a cordon, of the Cluster Autoscaler and of Karpenter.
DRAINING = (_CORDONED, "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")


def has_taint(node: Node, keys: tuple[str, ...]) -> bool:
    return any(taint.key in keys for taint in node.taints)


class NodeHealth:
    """The nodes that are down, and whether they count as lost or as a sign of an outage of the control plane.

    The grace period runs from when this process saw the node go down, so a restart only prolongs it.
    """

    def __init__(self, grace: float) -> None:
        self._grace = grace
        self._present: set[str] = set()
        self._down_since: dict[str, float] = {}
        self._outage = Outage()
        self._review_at = math.inf

    def observe(self, name: str, node: Node | None, now: float) -> None:
        before = name in self._present, name in self._down_since
        (self._present.add if node else self._present.discard)(name)
        if node is None or has_taint(node, DOWN):
            self._down_since.setdefault(name, now)
        else:
            self._down_since.pop(name, None)
        if before != (name in self._present, name in self._down_since):
            self._review_at = now

    def current(self, now: float) -> Outage:
        if now >= self._review_at:
            self._review(now)
        return self._outage

    def _review(self, now: float) -> None:
        silent = self._down_since.keys() & self._present
        if len(silent) >= max(2, SUSPICIOUS_SHARE * len(self._present)):
            self._outage, self._review_at = Outage(doubted=frozenset(silent)), math.inf
            return
        # Nodes return one by one after such an outage, so the stragglers get a new grace period.
        self._down_since = {
            name: now if name in self._outage.doubted else since
            for name, since in self._down_since.items()
            if name in silent or now - since < self._grace + REMEMBER_SECONDS
        }
        due = {name: since + self._grace for name, since in self._down_since.items()}
        self._outage = Outage(lost=frozenset(name for name, moment in due.items() if moment <= now))
        forgotten = (moment + REMEMBER_SECONDS for name, moment in due.items() if name not in silent)
        self._review_at = min((each for each in (*due.values(), *forgotten) if each > now), default=math.inf)
