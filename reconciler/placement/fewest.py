"""Splits pods that fit in no one domain over as few as it can."""

from collections.abc import Sequence

from reconciler.placement.domains import Search
from reconciler.placement.fit import Batch
from reconciler.placement.nodes import Domains
from reconciler.placement.packing import Draft

# Domains whose room turns out to be useless, before all nodes are packed at once.
_SPENT = 8


def in_fewest(draft: Draft, batches: Sequence[Batch], domains: Domains, homes: Sequence[int]) -> bool:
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
