"""For pods that are alike: how many fit on each node, and how much they like it. Changes nothing."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from reconciler.api.cluster_views import Extras
from reconciler.api.placement import PendingPod
from reconciler.api.pods.scheduling_rules import Labels, PodTerm
from reconciler.placement.cluster.cache import ClusterCache
from reconciler.placement.cluster.domain_counts import DomainCounts
from reconciler.placement.cluster.pod_info import PodInfo
from reconciler.placement.cluster.topology import Floats, Ints, Mask, Rows
from reconciler.placement.spread.constraints import PodSpread

# Beside the user's weights of 1 to 100.
FAILED_BEFORE = -10_000.0
DISCOURAGED = -150.0
SAME_NODE = 0.5


@dataclass(slots=True, eq=False)
class Nest:
    """One replica that belongs in one domain of `key`. Unless `strict`, it may use several."""

    key: str
    strict: bool
    # Its members by domain, with those of the draft. None is a node without the label.
    members: Counter[str | None]

    def homes(self) -> list[str]:
        found = (value for value, count in self.members.items() if count and value is not None)
        return sorted(found, key=lambda value: (-self.members[value], value))


class PodClass(Struct, eq=False):
    """Pods of one role that no rule tells apart."""

    namespace: str
    role: str
    need: PodInfo
    labels: Labels
    # With what they take from the pod filled in.
    extras: Extras
    preferred_pods: tuple[PodTerm, ...]
    # The first of `count`. Room for the others is kept spare.
    pods: list[PendingPod] = []
    count: int = 0
    # How many of them the draft has seated.
    seated: int = 0
    # By row: the places that were kept for this role, and its pods that are there already.
    kept: dict[int, int] = {}
    peers: dict[int, int] = {}
    # By row, the nodes that failed this group: True while they are ruled out, then only disliked.
    avoid: Mapping[int, bool] = {}
    # The labels that a node must have, and the only nodes that a spread policy leaves open.
    keys: tuple[str, ...] = ()
    within: Mask | None = None
    spread: PodSpread | None = None
    nest: Nest | None = None

    @property
    def anti_affinity(self) -> tuple[PodTerm, ...]:
        return self.extras.anti_affinity

    @property
    def left(self) -> int:
        return self.count - self.seated

    @property
    def interacts(self) -> bool:
        """Whether placing one of them can change where the next may or wants to go."""
        return bool(self.anti_affinity or self.preferred_pods or self.spread)


def allowed(ledger: ClusterCache, batch: PodClass, rows: Rows) -> Mask:
    """The nodes that the pods could use if they had room, and if skew did not matter."""
    shape = batch.need.shape
    mask = ledger.table.layout.usable(shape.required_nodes, shape.tolerations)
    if batch.avoid:
        mask = mask.copy()
        mask[[row for row, ruled_out in batch.avoid.items() if ruled_out]] = False
    mask = mask[rows]
    if batch.keys:
        mask = mask & ledger.table.layout.carrying(batch.keys)[rows]
    if batch.within is not None:
        mask = mask & batch.within[rows]
    for port in shape.host_ports:
        mask = mask & (ledger.clashes(port)[rows] == 0)
    if batch.extras.anti_affinity or ledger.census.repellers.by_term:
        for key, tally in repelled_from(ledger, batch.namespace, batch.labels, batch.anti_affinity):
            if tally:
                mask = mask & (_counts(ledger, key, tally, rows) == 0)
    return mask


def repelled_from(
    ledger: ClusterCache, namespace: str, labels: Labels, own: tuple[PodTerm, ...]
) -> Iterator[tuple[str, DomainCounts]]:
    """The domains closed to a pod by its own required anti-affinity, and by that of other pods."""
    for term in own:
        yield term.key, ledger.census.tally(term)
    for each in ledger.census.repellers.selecting(namespace, labels):
        yield each.term.key, each.counters[0]


def slots(ledger: ClusterCache, batch: PodClass, rows: Rows) -> Ints:
    """How many of the pods each node has room for."""
    shape = batch.need.shape
    room: Ints = allowed(ledger, batch, rows) * (1 if shape.host_ports else batch.count)
    for resource, amount in shape.requests:
        free = ledger.table.free(resource)[rows]
        np.minimum(room, free if amount == 1 else free // amount, out=room)
    return np.maximum(room, 0, out=room)


def has_likes(ledger: ClusterCache, batch: PodClass) -> bool:
    return bool(
        batch.need.shape.preferred_nodes
        or batch.preferred_pods
        or batch.avoid
        or ledger.table.layout.discourages
    )


def liking(ledger: ClusterCache, batch: PodClass, rows: Rows) -> Floats | None:
    """Each node's score for one more pod, or None if all score nothing."""
    if not has_likes(ledger, batch):
        return None
    shape, layout = batch.need.shape, ledger.table.layout
    score = np.zeros(len(ledger.table.nodes))
    for each in shape.preferred_nodes:
        score += each.weight * layout.matching(each.preference)
    if layout.discourages:
        score += DISCOURAGED * layout.tainted(shape.tolerations, ("PreferNoSchedule",))
    score[list(batch.avoid)] += FAILED_BEFORE
    score = score[rows]
    for term in batch.preferred_pods:
        score += term.weight * _counts(ledger, term.key, ledger.census.tally(term), rows)
    return score


def _counts(ledger: ClusterCache, key: str, tally: DomainCounts, rows: Rows) -> Floats:
    """For each node, the tally of its domain."""
    domains = ledger.table.layout.domains(key)
    return tally.array(domains)[domains.of_row[rows]]
