"""The order in which a pod takes feasible nodes: by score, then away from its peers if asked, then the
tightest.
"""

import numpy as np

from reconciler.placement.cluster.arrays import Floats, Ints, at_rows, lowest
from reconciler.placement.cluster.cache import ClusterCache
from reconciler.placement.solver.filters import ONE_PER_NODE, any_applies, fit_count
from reconciler.placement.solver.pod_classes import PodClass
from reconciler.placement.solver.scores import score_nodes
from reconciler.placement.spread.constraints import PodSpread

# The score of returning to the node on which capacity was reserved. Any preference of the pod's outweighs it.
SAME_NODE = 0.5
# Ranks are sums of terms, each scaled so that it outweighs all those after it.
SCORE_SCALE = 2.0**32
PEER_SCALE = 2.0**16
# More free devices than this count as this many.
PLENTY = int(PEER_SCALE) - 1


def ranks(cache: ClusterCache, pods: PodClass, rows: Ints, score: Floats | None, apart: bool) -> Floats:
    """Each node's rank, of which the lowest is the best. `rows` come sorted by name, which settles ties."""
    table, scarce = cache.table, pods.info.scarce
    free = table.free(scarce)[rows] if scarce else table.free_accelerators(rows)
    rank: Floats = np.minimum(free, float(PLENTY))
    if not scarce:
        # Among equals, the host with the most pods to spare.
        rank += 1 / (2 + np.maximum(table.free("pods")[rows], 0))
    if apart and pods.peers:
        rank += PEER_SCALE * at_rows(pods.peers, rows, len(table.nodes))
    if pods.kept:
        rank -= SCORE_SCALE * SAME_NODE * (at_rows(pods.kept, rows, len(table.nodes)) > 0)
    return rank if score is None else rank - SCORE_SCALE * score


class Shortlist:
    """The best node of each intersection of the domains that a class's spread constraints tell apart.

    Only those need be compared, as long as an assignment changes the rank of its own node alone.
    """

    def __init__(
        self, cache: ClusterCache, pods: PodClass, spread: PodSpread, rows: Ints, plain: bool, apart: bool
    ) -> None:
        self._cache, self._pods, self._spread, self._plain, self._apart = cache, pods, spread, plain, apart
        self._one_per_node = any_applies(ONE_PER_NODE, cache, pods)
        # Places in `rows`, intersection by intersection, and where each one's begin.
        self._places, self._starts = spread.intersections().sorting(rows)
        self._rows = rows[self._places]
        self._score = score_nodes(cache, pods, self._rows)
        self._rank = ranks(cache, pods, self._rows, None if plain else self._score, apart)
        self._rank[fit_count(cache, pods, self._rows) == 0] = np.inf
        # By intersection, its best node's place in the arrays above.
        lowest_ranks = np.minimum.reduceat(self._rank, self._starts[:-1])
        best = (self._rank == np.repeat(lowest_ranks, np.diff(self._starts))).nonzero()[0]
        self._best = best[np.searchsorted(best, self._starts[:-1])]
        self._taken: int | None = None

    def take(self, index: int | None) -> tuple[int, float] | None:
        """The next pod's row and score, if any node will do. The caller assigns it before it asks again."""
        if self._taken is not None:
            self._refresh(self._taken)
        rows, rank = self._rows[self._best], self._rank[self._best]
        if not len(options := self._spread.admitted(rows, rank < np.inf).nonzero()[0]):
            return None
        if len(options) > 1:
            layers = [] if self._plain else self._spread.preferences(rows, index)
            options = lowest(options, [*layers, rank, self._places[self._best].astype(np.float64)])
        self._taken = int(options[0])
        place = self._best[self._taken]
        return int(self._rows[place]), 0.0 if self._score is None else float(self._score[place])

    def _refresh(self, intersection: int) -> None:
        place, cache, pods = int(self._best[intersection]), self._cache, self._pods
        one, shape = slice(place, place + 1), pods.info.shape
        score = None if self._plain or self._score is None else self._score[one]
        if self._one_per_node or not cache.table.fits(int(self._rows[place]), shape.requests):
            self._rank[one] = np.inf
        else:
            self._rank[one] = ranks(cache, pods, self._rows[one], score, self._apart)
        start = self._starts[intersection]
        self._best[intersection] = start + self._rank[start : self._starts[intersection + 1]].argmin()
