"""Chooses the domain for pods that belong together.

Array arithmetic rules out most domains and ranks the rest; only then is one really packed.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from reconciler.api.pods.scheduling_rules import PodTerm
from reconciler.placement.cluster.topology import EVERY, Domains, Floats, Ints, Mask
from reconciler.placement.solver.bin_packing import TentativeAssignment
from reconciler.placement.solver.filters import SAME_NODE, PodClass, has_likes, liking, slots
from reconciler.placement.solver.prefilter import (
    crowding,
    crowding_from_outside,
    places_apart,
    with_enough_devices,
)
from reconciler.placement.solver.scores import LIKING_SCALE
from reconciler.placement.spread.skew import lowest, narrowed

# Domains that are packed and compared when the best falls short of what the pods prefer.
_COMPARED = 8
# Domains that are packed in order of rank, and then as many of the roomiest, before giving up.
_TRIED = 64
# Domains that are packed on the strength of their devices alone, before costlier tests thin them out.
_GUESSES = 3
# Nodes in a domain that is seldom too full.
_VAST = 64
# Degrees of spread that are tried in order. Any further ones are tried as one.
_TIERS = 12
# More free devices than this count as this many, so that tightness never outweighs a preference.
_PLENTY = LIKING_SCALE / 8


class Search:
    """One look at the domains for what is left of `batches`.

    `siblings` selects the service's pods. `pack` seats all the pods on the given rows, or none.
    """

    def __init__(
        self,
        draft: TentativeAssignment,
        batches: Sequence[PodClass],
        domains: Domains,
        siblings: PodTerm | None,
        pack: Callable[[Ints], bool] | None = None,
    ) -> None:
        self._draft, self._ledger, self._domains, self._siblings = draft, draft.ledger, domains, siblings
        self._batches = left = [batch for batch in batches if batch.left]
        self._nested = pack is not None
        self._pack = pack or (lambda rows: draft.pack(left, rows))

    @cached_property
    def _slots(self) -> list[Ints]:
        return [slots(self._ledger, batch, EVERY) for batch in self._batches]

    @cached_property
    def _room(self) -> list[Floats]:
        return [self._domains.total(each) for each in self._slots]

    def in_one(
        self, roomiest: bool = False, barred: Sequence[str] = (), ranks: Sequence[Floats] = ()
    ) -> bool:
        """Seats every pod in the best single domain, or none. `ranks`, by domain, outweigh all else."""
        domains = self._domains
        possible = self._first_cut()
        possible[domains.unlabelled] = False
        for value in barred:
            possible[domains.number[value]] = False
        refusals = [(spread, spread.refusal) for spread in self._draft.spreads]
        for number in self._guesses(possible.copy(), ranks, roomiest):
            if self._pack(domains.rows(number)):
                return True
        # A guess may be a domain that has no room anyway, and must not be what explains the failure.
        for spread, refusal in refusals:
            spread.refusal = refusal
        if not possible.any():
            return False
        free = np.minimum(self._free(), _PLENTY)
        if not (ranks or self._draft.spreads):
            return self._in_best(possible, free, roomiest)
        possible &= self._sieve()
        layers = [*ranks, *crowding(self._ledger.table.layout, domains, self._batches, self._slots)]
        for turn in range(_TIERS):
            if not possible.any():
                break
            tier = narrowed(possible, layers) if turn < _TIERS - 1 else possible
            possible = possible & ~tier
            if self._in_best(tier, free, roomiest):
                return True
        return False

    def _guesses(self, possible: Mask, ranks: Sequence[Floats], roomiest: bool) -> Iterator[int]:
        """The first choices, where these follow from counts by domain. Each is taken out of `possible`.

        If one of them holds the pods, a full search would have ended there too.
        """
        for batch in self._batches:
            if batch.kept or has_likes(self._ledger, batch):
                return
        levels = crowding_from_outside(self._domains, self._batches) if self._draft.spreads else ()
        for _ in range(_GUESSES if levels is not None else 0):
            if not len(numbers := possible.nonzero()[0]):
                return
            if len(numbers := lowest(numbers, (*ranks, *(levels or ())))) > 1:
                numbers = lowest(numbers, (-self._free() if roomiest else self._free(),))
            number = self._away_from_siblings(numbers)
            possible[number] = False
            yield number

    def _in_best(self, possible: Mask, free: Floats, roomiest: bool) -> bool:
        draft, domains = self._draft, self._domains
        hope, mark = self._hope(), len(draft.seats)
        packed: list[tuple[float, int]] = []
        for number in self._ranked(possible, (-free if roomiest else free) - LIKING_SCALE * hope, free):
            if packed and (len(packed) == _COMPARED or max(score for score, _ in packed) >= hope[number]):
                break
            if self._pack(domains.rows(number)):
                score = sum(seat.score for seat in draft.seats[mark:])
                if score >= hope[number]:
                    return True
                packed.append((score, number))
                draft.undo(mark)
        return bool(packed) and self._pack(domains.rows(max(packed, key=lambda p: p[0])[1]))

    def shares(self) -> Floats:
        """By domain, how much of the demand it could take. Devices weigh most."""
        share = np.zeros(self._domains.unlabelled + 1)
        for batch, room in zip(self._batches, self._room, strict=True):
            share += np.minimum(room, batch.left) * (1 + 1000 * batch.need.size[0])
        return share

    def fullest(self, barred: Sequence[int] = ()) -> int | None:
        """The domain that could take the most. Nodes without the label are the last resort."""
        share = self.shares()
        share[list(barred)] = 0
        if not share.any():
            return None
        return int(share[:-1].argmax()) if share[:-1].any() else self._domains.unlabelled

    def _first_cut(self) -> Mask:
        """Cheap conditions on devices alone. The best domain that meets them usually fits."""
        largest = self._batches[0]
        if not largest.need.scarce:
            return self._roomy()
        demand = [(batch.need.devices, batch.left) for batch in self._batches]
        if (
            len(self._domains.of_row) > _VAST * self._domains.unlabelled
            and largest.within is not None
            and self._nested
        ):
            # The search inside such a domain rules it out as cheaply.
            return self._domains.reached_by(largest.within).copy()
        passed = with_enough_devices(self._ledger.table, self._domains, demand)
        return passed if largest.within is None else passed & self._domains.reached_by(largest.within)

    def _roomy(self) -> Mask:
        """The domains where each batch would fit if it were alone."""
        passed = np.ones(self._domains.unlabelled + 1, np.bool_)
        for batch, room in zip(self._batches, self._room, strict=True):
            passed &= room >= batch.left
        return passed

    def _free(self) -> Floats:
        """By domain, the devices that are free. The fewer, the tighter the fit. To be read at once."""
        table, scarce = self._ledger.table, self._batches[0].need.scarce
        domains = self._domains
        return table.pieces(domains, scarce) if scarce else domains.total(table.free_accelerators(EVERY))

    def _hope(self) -> Floats:
        """By domain, the score if every pod got its favourite node there."""
        domains = self._domains
        hope = np.zeros(domains.unlabelled + 1)
        for index, batch in enumerate(self._batches):
            score = liking(self._ledger, batch, EVERY)
            if score is None and not batch.kept:
                continue
            left, room = batch.left, self._slots[index]
            if score is not None:
                best = domains.highest(np.where(room > 0, score, -np.inf))
                hope += left * np.where(np.isfinite(best), best, 0)
            kept: Counter[int] = Counter()
            for row, count in batch.kept.items():
                kept[int(domains.of_row[row])] += max(0, min(count, int(room[row])))
            for number, count in kept.items():
                hope[number] += SAME_NODE * min(left, count)
        return hope

    def _ranked(self, possible: Mask, rank: Floats, free: Floats) -> Iterator[int]:
        for turn in range(2 * _TRIED):
            if turn == 1:
                possible &= self._sieve()
            order = np.where(possible, rank if turn < _TRIED else -free, np.inf)
            if (best := order[order.argmin()]) == np.inf:
                return
            number = self._away_from_siblings((order == best).nonzero()[0])
            possible[number] = False
            yield number

    def _away_from_siblings(self, ties: Ints) -> int:
        if self._siblings is None or len(ties) == 1:
            return int(ties[0])
        tally = self._ledger.census.tally(self._siblings)
        if self._domains.values[ties[0]] not in tally:
            return int(ties[0])
        return int(ties[tally.array(self._domains)[ties].argmin()])

    def _demand(self, resource: str, unit: int = 1) -> int:
        return sum(
            batch.left * (dict(batch.need.shape.requests).get(resource, 0) // unit) for batch in self._batches
        )

    def _sieve(self) -> Mask:
        """Costlier conditions that a domain must meet, for when the first choice did not settle it."""
        table, domains = self._ledger.table, self._domains
        passed = self._roomy()
        usable = np.logical_or.reduce([room > 0 for room in self._slots])
        # Cut every request and every node into pieces of one pod's size: the pieces must suffice.
        for resource, unit in {item for batch in self._batches for item in batch.need.shape.requests}:
            pieces = np.maximum(table.free(resource), 0) // unit * usable
            passed &= domains.total(pieces) >= float(self._demand(resource, unit))
        for batch, room in zip(self._batches, self._slots, strict=True):
            for term in batch.anti_affinity:
                if term.selects(batch.namespace, batch.labels):
                    passed &= places_apart(table.layout, domains, term.key, room) >= batch.left
        return passed


# Domains whose room turns out to be useless, before all nodes are packed at once.
_SPENT = 8


def in_fewest(
    draft: TentativeAssignment, batches: Sequence[PodClass], domains: Domains, homes: Sequence[int]
) -> bool:
    """Seats every pod, or none: in `homes` as far as they go, then in as few more domains as it can."""
    mark, everywhere = len(draft.seats), draft.ledger.table.layout.by_name
    if not draft.pack(batches, everywhere):
        return False
    draft.undo(mark)
    waiting, spent = list(homes), list[int]()
    while any(batch.left for batch in batches):
        if waiting:
            number: int | None = waiting.pop(0)
        elif (search := Search(draft, batches, domains, None)).in_one():
            break
        else:
            number = search.fullest(spent) if len(spent) < _SPENT else None
        if number is None:
            # Filling domain by domain has left a gap that packing all nodes at once does not.
            draft.undo(mark)
            return draft.pack(batches, everywhere)
        before = len(draft.seats)
        for batch in batches:
            draft.fill(batch, domains.rows(number))
        if len(draft.seats) == before:
            # It has room that a spread constraint or a nested replica cannot use.
            spent.append(number)
    return True
