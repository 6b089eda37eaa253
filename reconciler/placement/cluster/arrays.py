"""The arrays in which placement computes, and the few ways in which it picks from them."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
# Row numbers, or `EVERY` row, which numpy reads without copying.
Rows = Ints | slice
EVERY = slice(None)


def narrowed(mask: Mask, layers: Iterable[Floats]) -> Mask:
    """Those of `mask` that are lowest in the first layer, of those the lowest in the second, and so on."""
    for layer in layers:
        mask = mask & (layer == layer.min(where=mask, initial=np.inf))
    return mask


def lowest(numbers: Ints, layers: Iterable[Floats]) -> Ints:
    """`narrowed` for a list of indexes that is not empty. It reads no layer that it does not need."""
    for layer in layers if len(numbers) > 1 else ():
        values = layer[numbers]
        numbers = numbers[values == values[values.argmin()]]
        if len(numbers) == 1:
            break
    return numbers


def largest_domain(amounts: Floats) -> int | None:
    """The number of the domain that has most, if any has some. The unlabelled nodes are the last resort."""
    if not amounts.any():
        return None
    return int(amounts[:-1].argmax()) if amounts[:-1].any() else len(amounts) - 1


def at_rows(counts: Mapping[int, int], rows: Ints, size: int) -> Ints:
    """The count of each of `rows`, in a table of `size` rows. Those without one have 0."""
    if len(rows) < len(counts):
        return np.array([counts.get(row, 0) for row in rows.tolist()], np.int64)
    column = np.zeros(size, np.int64)
    column[list(counts)] = list(counts.values())
    return column[rows]
