"""The scores: the rules that say which feasible node a pod prefers, as kube-scheduler's Score plugins do.

Their sum is on the scale of the weights in a pod's spec, which run from 1 to 100. `ranking` breaks its ties.
"""

from abc import abstractmethod

import numpy as np

from reconciler.placement.cluster.arrays import Floats, Ints, Rows
from reconciler.placement.cluster.cache import ClusterCache
from reconciler.placement.solver.filters import Plugin
from reconciler.placement.solver.pod_classes import PodClass


class Score(Plugin):
    """A rule that makes some nodes better for a pod than others."""

    @abstractmethod
    def points(self, cache: ClusterCache, pods: PodClass, rows: Rows) -> Floats | Ints:
        """For each of `rows`, what one more of the pods would score there. Higher is better."""


class PreferredNodeAffinity(Score):
    """A node gains the weight of each of the pod's preferred terms that it matches."""

    def applies(self, cache: ClusterCache, pods: PodClass) -> bool:
        return bool(pods.info.shape.preferred_nodes)

    def points(self, cache: ClusterCache, pods: PodClass, rows: Rows) -> Ints:
        matching, terms = cache.table.topology.matching, pods.info.shape.preferred_nodes
        return np.asarray(sum(each.weight * matching(each.preference)[rows] for each in terms))


class PreferNoSchedule(Score):
    """A node with such a taint, untolerated, loses more than any one preference gains."""

    def applies(self, cache: ClusterCache, pods: PodClass) -> bool:
        return cache.table.topology.has_soft_taints

    def points(self, cache: ClusterCache, pods: PodClass, rows: Rows) -> Floats:
        tainted = cache.table.topology.tainted(pods.info.shape.tolerations, ("PreferNoSchedule",))
        return np.where(tainted[rows], -150.0, 0.0)


class PreferredPodAffinity(Score):
    """A node gains a term's weight for each pod that it selects in the node's domain, or loses it."""

    changes_other_nodes = True

    def applies(self, cache: ClusterCache, pods: PodClass) -> bool:
        return bool(pods.preferred_pods)

    def points(self, cache: ClusterCache, pods: PodClass, rows: Rows) -> Floats:
        counts_of, topology = cache.pod_index.counts_of, cache.table.topology
        return np.asarray(
            sum(each.weight * counts_of(each).by_node(topology, rows) for each in pods.preferred_pods)
        )


class FailedBefore(Score):
    """A node that has failed the group is the last resort, once `RecentFailures` lets it in again."""

    def applies(self, cache: ClusterCache, pods: PodClass) -> bool:
        return bool(pods.avoid)

    def points(self, cache: ClusterCache, pods: PodClass, rows: Rows) -> Floats:
        points = np.zeros(len(cache.table.nodes))
        points[list(pods.avoid)] = -10_000.0
        return points[rows]


SCORES: tuple[Score, ...] = (
    PreferredNodeAffinity(),
    PreferNoSchedule(),
    PreferredPodAffinity(),
    FailedBefore(),
)


def score_nodes(cache: ClusterCache, pods: PodClass, rows: Rows) -> Floats | None:
    """Each node's score for one more pod, or None if no score applies."""
    points = [each.points(cache, pods, rows) for each in SCORES if each.applies(cache, pods)]
    return np.asarray(sum(points), np.float64) if points else None
