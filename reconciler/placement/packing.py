"""Seats pods on given nodes: the largest first, each on the tightest node that it likes best."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reconciler.placement.census import Occupant, Standing
from reconciler.placement.fit import SAME_NODE, Batch, Nest, liking, slots
from reconciler.placement.ledger import Ledger
from reconciler.placement.messages import Wanted
from reconciler.placement.nesting import holding, roomiest
from reconciler.placement.nodes import Floats, Ints
from reconciler.placement.pod_spread import PodSpread
from reconciler.placement.skew import narrowed

# Ranks are sums of terms, each scaled so that it outweighs all those after it.
LIKING_SCALE = 2.0**32
_PEER_SCALE = 2.0**16


class Seat(NamedTuple):
    batch: Batch
    # None for room that is kept spare.
    pod: Wanted | None
    row: int
    score: float
    occupant: Occupant


class Draft:
    """Seats that are in the ledger, so that each pod sees the ones before it, and can be undone."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.seats: list[Seat] = []
        # These are told of every seat.
        self.spreads: dict[PodSpread, None] = {}
        self._seated: defaultdict[Batch, int] = defaultdict(int)

    def left(self, batch: Batch) -> int:
        return batch.count - self._seated[batch]

    def undo(self, keep: int = 0) -> None:
        while len(self.seats) > keep:
            seat = self.seats.pop()
            self._seated[seat.batch] -= 1
            self._note(seat, -1)
            self.ledger.remove(seat.occupant)

    def pack(self, batches: Sequence[Batch], rows: Ints) -> bool:
        """Seats all that is left of the batches on `rows`, or nothing."""
        mark = len(self.seats)
        if all(self.fill(batch, rows) for batch in batches):
            return True
        self.undo(mark)
        if len(batches) == 1:
            return False
        # A large pod may have taken the only node that a choosier one can use.
        room = {batch: slots(self.ledger, batch, rows) for batch in batches}
        if any(room[batch].sum() < self.left(batch) for batch in batches):
            return False
        choosy_first = sorted(batches, key=lambda batch: np.count_nonzero(room[batch]))
        for order, thrifty in ((choosy_first, True), (batches, False)):
            if all(self.fill(batch, rows, plain=True, one_each=not thrifty) for batch in order):
                return True
            self.undo(mark)
        return len(self.spreads) > 1 and self._take_turns(choosy_first, rows)

    def _take_turns(self, batches: Sequence[Batch], rows: Ints) -> bool:
        """Under a constraint that several roles share, one role's pods can open a domain to another's."""
        mark = len(self.seats)
        while waiting := [batch for batch in batches if self.left(batch)]:
            before = len(self.seats)
            for batch in waiting:
                if batch.nest:
                    self.fill(batch, rows)
                else:
                    self._fill(batch, rows, plain=False, one_each=False, most=1)
                if len(self.seats) > before:
                    break
            else:
                self.undo(mark)
                return False
        return True

    def fill(self, batch: Batch, rows: Ints, plain: bool = False, one_each: bool = False) -> bool:
        """Seats as many as fit, and says whether that was all.

        `plain` ignores preferences. `one_each` spreads the pods, to leave gaps for smaller ones.
        """
        if batch.nest and self.left(batch):
            return self._fill_nested(batch, batch.nest, rows, plain, one_each)
        return self._fill(batch, rows, plain, one_each)

    def _fill_nested(self, batch: Batch, nest: Nest, rows: Ints, plain: bool, one_each: bool) -> bool:
        """A strict nest is seated whole or not at all. Any other uses as few domains as it can."""
        domains, start = self.ledger.table.layout.domains(nest.key), len(self.seats)
        homes = nest.homes()
        for home in homes[:1] if nest.strict else homes:
            if self._fill(batch, rows[domains.of_row[rows] == domains.number.get(home, -1)], plain, one_each):
                return True
        while len(rows) and not (nest.strict and homes):
            mark = len(self.seats)
            for inner in holding(self.ledger, batch, nest, rows, self.left(batch), plain):
                if self._fill(batch, inner, plain, one_each):
                    return True
                self.undo(mark)
            if nest.strict or (number := roomiest(self.ledger, batch, nest, rows)) is None:
                break
            inside = domains.of_row[rows] == number
            if self._fill(batch, rows[inside], plain, one_each):
                return True
            if len(self.seats) == mark:
                # Only a spread constraint refuses room, and it may need the domains used in turn.
                break
            rows = rows[~inside]
        if nest.strict:
            self.undo(start)
            return False
        return self._fill(batch, rows, plain, one_each)

    def _fill(self, batch: Batch, rows: Ints, plain: bool, one_each: bool, most: int | None = None) -> bool:
        spread = one_each or not batch.need.scarce
        left = most or self.left(batch)
        while left:
            room = slots(self.ledger, batch, rows)
            score = liking(self.ledger, batch, rows)
            rank = self._rank(batch, rows, None if plain else score, spread)
            rank[room == 0] = np.inf
            if batch.spread:
                best_nodes = batch.spread.admitted(rows, room > 0)
                if not plain:
                    pod = self._next(batch)
                    best_nodes = narrowed(
                        best_nodes, batch.spread.preferences(rows, pod.index if pod else None)
                    )
                rank[~best_nodes] = np.inf
            while left:
                if not len(rank) or rank[best := int(rank.argmin())] == np.inf:
                    return False
                row = int(rows[best])
                kept = batch.kept.get(row, 0) > 0
                number = 1 if spread or kept or batch.interacts else min(left, int(room[best]))
                for _ in range(number):
                    self._seat(batch, row, (0.0 if score is None else float(score[best])) + SAME_NODE * kept)
                left -= number
                if kept or batch.interacts:
                    break
                room[best] -= number
                rank[best] = rank[best] + _PEER_SCALE if room[best] else np.inf
        return True

    def _rank(self, batch: Batch, rows: Ints, score: Floats | None, spread: bool) -> Floats:
        """The lowest is the best. `rows` come sorted by name, which settles ties."""
        table, scarce = self.ledger.table, batch.need.scarce
        free = table.free(scarce)[rows] if scarce else table.free_accelerators(rows)
        rank: Floats = np.minimum(free, _PEER_SCALE - 1)
        if not scarce:
            # Among equals, the host with the most pods to spare.
            rank += 1 / (2 + np.maximum(table.free("pods")[rows], 0))
        if spread and batch.peers:
            rank += _PEER_SCALE * self._on(rows, batch.peers)
        if batch.kept:
            rank -= LIKING_SCALE * SAME_NODE * (self._on(rows, batch.kept) > 0)
        return rank if score is None else rank - LIKING_SCALE * score

    def _on(self, rows: Ints, counts: dict[int, int]) -> Ints:
        column = np.zeros(len(self.ledger.table.nodes), np.int64)
        column[list(counts)] = list(counts.values())
        return column[rows]

    def _next(self, batch: Batch) -> Wanted | None:
        number = self._seated[batch]
        return batch.pods[number] if number < len(batch.pods) else None

    def _seat(self, batch: Batch, row: int, score: float) -> None:
        pod, shape = self._next(batch), batch.need.shape
        occupant = Occupant(
            batch.namespace,
            pod.labels if pod else batch.labels,
            shape.requests,
            shape.host_ports,
            batch.anti_affinity,
            self.ledger.table.at(row).name,
            Standing.PROMISED if pod else Standing.SPARE,
            index=pod.index if pod else None,
        )
        self.ledger.add(occupant)
        self._seated[batch] += 1
        self.seats.append(seat := Seat(batch, pod, row, score, occupant))
        self._note(seat, 1)

    def _note(self, seat: Seat, step: int) -> None:
        batch, row = seat.batch, seat.row
        batch.peers[row] = batch.peers.get(row, 0) + step
        if row in batch.kept:
            batch.kept[row] -= step
        if batch.nest:
            batch.nest.members[self.ledger.table.at(row).labels.get(batch.nest.key)] += step
        for spread in self.spreads:
            spread.note(seat.occupant, step)
