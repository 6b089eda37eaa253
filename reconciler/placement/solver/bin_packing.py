"""Seats pods on given nodes: the largest first, each on the tightest node that it likes best."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np
from msgspec import Struct

from reconciler.api.placement import PendingPod
from reconciler.placement.cluster.allocations import PROMISED, SPARE, Allocation, AssumedPod
from reconciler.placement.cluster.cache import ClusterCache
from reconciler.placement.cluster.topology import Ints
from reconciler.placement.groups.group import LARGE
from reconciler.placement.solver.filters import SAME_NODE, Nest, PodClass, allowed, has_likes, liking, slots
from reconciler.placement.solver.replica_domains import holding, roomiest
from reconciler.placement.solver.scores import PEER_SCALE, PLENTY, Shortlist, ranks
from reconciler.placement.spread.constraints import PodSpread
from reconciler.placement.spread.skew import narrowed

# Up to this many nodes, a plain loop is faster than arrays.
_FEW_NODES = 48
# Beyond this many, a shortlist saves more than it costs.
_MANY_NODES = 48


class Assignment(Struct, gc=False):
    batch: PodClass
    # None for room that is kept spare.
    pod: PendingPod | None
    row: int
    score: float
    occupant: Allocation


class TentativeAssignment:
    """Seats that are in the ledger, so that each pod sees the ones before it, and can be undone."""

    def __init__(self, ledger: ClusterCache) -> None:
        self.ledger = ledger
        self.seats: list[Assignment] = []
        # These are told of every seat.
        self.spreads: dict[PodSpread, None] = {}

    def undo(self, keep: int = 0) -> None:
        while len(self.seats) > keep:
            seat = self.seats.pop()
            seat.batch.seated -= 1
            self._note(seat, -1)
            self.ledger.remove(seat.occupant)

    def pack(self, batches: Sequence[PodClass], rows: Ints) -> bool:
        """Seats all that is left of the batches on `rows`, or nothing."""
        if sum([batch.left for batch in batches]) > LARGE and self._exceed_capacity(batches, rows):
            return False
        mark = len(self.seats)
        for batch in batches:
            if not self.fill(batch, rows):
                break
        else:
            return True
        self.undo(mark)
        if len(batches) == 1:
            return False
        # A large pod may have taken the only node that a choosier one can use.
        room = {batch: slots(self.ledger, batch, rows) for batch in batches}
        if any(room[batch].sum() < batch.left for batch in batches):
            return False
        choosy_first = sorted(batches, key=lambda batch: np.count_nonzero(room[batch]))
        for order, thrifty in ((choosy_first, True), (batches, False)):
            if all(self.fill(batch, rows, plain=True, one_each=not thrifty) for batch in order):
                return True
            self.undo(mark)
        return len(self.spreads) > 1 and self._take_turns(choosy_first, rows)

    def _exceed_capacity(self, batches: Sequence[PodClass], rows: Ints) -> bool:
        """Whether sums alone show that they cannot fit, which saves seating thousands of pods in vain."""
        asked: Counter[str] = Counter()
        for batch in batches:
            asked.update({name: amount * batch.left for name, amount in batch.need.shape.requests})
        free = self.ledger.table.free
        return any(
            np.maximum(free(name)[rows], 0).sum(dtype=np.float64) < total for name, total in asked.items()
        ) or any(each.left > LARGE and slots(self.ledger, each, rows).sum() < each.left for each in batches)

    def _take_turns(self, batches: Sequence[PodClass], rows: Ints) -> bool:
        """Under a constraint that several roles share, one role's pods can open a domain to another's."""
        mark = len(self.seats)
        while waiting := [batch for batch in batches if batch.left]:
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

    def fill(self, batch: PodClass, rows: Ints, plain: bool = False, one_each: bool = False) -> bool:
        """Seats as many as fit, and says whether that was all.

        `plain` ignores preferences. `one_each` spreads the pods, to leave gaps for smaller ones.
        """
        if batch.nest and batch.left:
            return self._fill_nested(batch, batch.nest, rows, plain, one_each)
        return self._fill(batch, rows, plain, one_each)

    def _fill_nested(self, batch: PodClass, nest: Nest, rows: Ints, plain: bool, one_each: bool) -> bool:
        """A strict nest is seated whole or not at all. Any other uses as few domains as it can."""
        domains, start = self.ledger.table.layout.domains(nest.key), len(self.seats)
        homes = nest.homes()
        for home in homes[:1] if nest.strict else homes:
            if self._fill(batch, rows[domains.of_row[rows] == domains.number.get(home, -1)], plain, one_each):
                return True
        while len(rows) and not (nest.strict and homes):
            mark = len(self.seats)
            for inner in holding(self.ledger, batch, nest, rows, batch.left, plain):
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

    def _fill(
        self, batch: PodClass, rows: Ints, plain: bool, one_each: bool, most: int | None = None
    ) -> bool:
        spread = one_each or not batch.need.scarce
        left = most or batch.left
        if left and not spread and len(rows) <= _FEW_NODES and self._only_room_counts(batch, rows):
            return self._fill_tightest(batch, rows, left)
        if (
            left
            and len(rows) > _MANY_NODES
            and batch.spread
            and batch.spread.goes_by_cells
            and not (batch.anti_affinity or batch.preferred_pods)
        ):
            return self._fill_from(
                Shortlist(self.ledger, batch, batch.spread, rows, plain, spread), batch, left
            )
        while left:
            room = slots(self.ledger, batch, rows)
            score = liking(self.ledger, batch, rows)
            rank = ranks(self.ledger, batch, rows, None if plain else score, spread)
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
                rank[best] = rank[best] + PEER_SCALE if room[best] else np.inf
        return True

    def _fill_from(self, shortlist: Shortlist, batch: PodClass, left: int) -> bool:
        for _ in range(left):
            pod = self._next(batch)
            if (best := shortlist.take(pod.index if pod else None)) is None:
                return False
            row, score = best
            self._seat(batch, row, score + SAME_NODE * (batch.kept.get(row, 0) > 0))
        return True

    def _only_room_counts(self, batch: PodClass, rows: Ints) -> bool:
        """Whether nothing but tightness tells the nodes apart, however many of the pods are seated."""
        return not (
            batch.kept
            or batch.extras.anti_affinity
            or batch.need.shape.host_ports
            or has_likes(self.ledger, batch)
        ) and (batch.spread is None or batch.spread.is_indifferent(rows))

    def _fill_tightest(self, batch: PodClass, rows: Ints, left: int) -> bool:
        """What `_fill` comes to when only room counts."""
        table, requests = self.ledger.table, batch.need.shape.requests
        free, usable = table.cells(batch.need.scarce), allowed(self.ledger, batch, rows).tolist()
        candidates = [row for row in compress(rows.tolist(), usable) if free[row] >= batch.need.size[0]]
        for row in sorted(candidates, key=lambda row: free[row] if free[row] < PLENTY else PLENTY):
            while table.has_room(row, requests):
                if batch.spread and not batch.spread.admits(row):
                    return False
                self._seat(batch, row, 0.0)
                if not (left := left - 1):
                    return True
        return False

    def _next(self, batch: PodClass) -> PendingPod | None:
        return batch.pods[batch.seated] if batch.seated < len(batch.pods) else None

    def _seat(self, batch: PodClass, row: int, score: float) -> None:
        pod, requests = self._next(batch), batch.need.shape.requests
        labels, index = (pod.labels, pod.index) if pod else (batch.labels, None)
        promised = AssumedPod(batch.namespace, labels, requests, batch.extras, index)
        occupant = Allocation(promised, self.ledger.table.at(row).name, PROMISED if pod else SPARE)
        self.ledger.add(occupant)
        batch.seated += 1
        self.seats.append(seat := Assignment(batch, pod, row, score, occupant))
        self._note(seat, 1)

    def _note(self, seat: Assignment, step: int) -> None:
        batch, row = seat.batch, seat.row
        batch.peers[row] = batch.peers.get(row, 0) + step
        if row in batch.kept:
            batch.kept[row] -= step
        if batch.nest:
            batch.nest.members[self.ledger.table.at(row).labels.get(batch.nest.key)] += step
        for spread in self.spreads:
            spread.note(seat.occupant, step)
