"""Which node the next pod of a batch should take."""

import numpy as np

from reconciler.placement.cluster.cache import ClusterCache
from reconciler.placement.cluster.topology import Floats, Ints
from reconciler.placement.solver.filters import SAME_NODE, PodClass, liking, slots
from reconciler.placement.spread.constraints import PodSpread
from reconciler.placement.spread.skew import lowest

# Ranks are sums of terms, each scaled so that it outweighs all those after it.
LIKING_SCALE = 2.0**32
PEER_SCALE = 2.0**16
# More free devices than this count as this many.
PLENTY = int(PEER_SCALE) - 1


def ranks(ledger: ClusterCache, batch: PodClass, rows: Ints, score: Floats | None, apart: bool) -> Floats:
    """The lowest is the best. `rows` come sorted by name, which settles ties."""
    table, scarce = ledger.table, batch.need.scarce
    free = table.free(scarce)[rows] if scarce else table.free_accelerators(rows)
    rank: Floats = np.minimum(free, float(PLENTY))
    if not scarce:
        # Among equals, the host with the most pods to spare.
        rank += 1 / (2 + np.maximum(table.free("pods")[rows], 0))
    if apart and batch.peers:
        rank += PEER_SCALE * _on(ledger, rows, batch.peers)
    if batch.kept:
        rank -= LIKING_SCALE * SAME_NODE * (_on(ledger, rows, batch.kept) > 0)
    return rank if score is None else rank - LIKING_SCALE * score


class Shortlist:
    """The best node of each cell in which a batch's spread constraints see no difference.

    Only those need be compared, and a seat changes only its own node's rank. That does not hold for
    pods with affinity to other pods.
    """

    def __init__(
        self, ledger: ClusterCache, batch: PodClass, spread: PodSpread, rows: Ints, plain: bool, apart: bool
    ) -> None:
        self._ledger, self._batch, self._spread, self._plain, self._apart = (
            ledger,
            batch,
            spread,
            plain,
            apart,
        )
        cells = spread.cells()
        # Places in `rows`, cell by cell, and where each cell's begin.
        self._places, self._starts = cells.sorting(rows)
        self._rows = rows[self._places]
        self._score = liking(ledger, batch, self._rows)
        self._rank = ranks(ledger, batch, self._rows, None if plain else self._score, apart)
        self._rank[slots(ledger, batch, self._rows) == 0] = np.inf
        # By cell, its best node's place in the arrays above.
        lowest_ranks = np.minimum.reduceat(self._rank, self._starts[:-1])
        best = (self._rank == np.repeat(lowest_ranks, np.diff(self._starts))).nonzero()[0]
        self._best = best[np.searchsorted(best, self._starts[:-1])]
        self._taken: int | None = None

    def take(self, index: int | None) -> tuple[int, float] | None:
        """The next pod's row and score, if any node will do. The caller seats it before it asks again."""
        if self._taken is not None:
            self._refresh(self._taken)
        rows, rank = self._rows[self._best], self._rank[self._best]
        if not len(cells := self._spread.admitted(rows, rank < np.inf).nonzero()[0]):
            return None
        if len(cells) > 1:
            layers = [] if self._plain else self._spread.preferences(rows, index)
            cells = lowest(cells, [*layers, rank, self._places[self._best].astype(np.float64)])
        self._taken = int(cells[0])
        place = self._best[self._taken]
        return int(self._rows[place]), 0.0 if self._score is None else float(self._score[place])

    def _refresh(self, cell: int) -> None:
        place, ledger, batch = int(self._best[cell]), self._ledger, self._batch
        one, shape = slice(place, place + 1), batch.need.shape
        score = None if self._plain or self._score is None else self._score[one]
        if shape.host_ports or not ledger.table.has_room(int(self._rows[place]), shape.requests):
            self._rank[one] = np.inf
        else:
            self._rank[one] = ranks(ledger, batch, self._rows[one], score, self._apart)
        start = self._starts[cell]
        self._best[cell] = start + self._rank[start : self._starts[cell + 1]].argmin()


def _on(ledger: ClusterCache, rows: Ints, counts: dict[int, int]) -> Ints:
    if len(rows) < len(counts):
        return np.array([counts.get(row, 0) for row in rows.tolist()], np.int64)
    column = np.zeros(len(ledger.table.nodes), np.int64)
    column[list(counts)] = list(counts.values())
    return column[rows]
