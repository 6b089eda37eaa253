"""Label sets that cost little to keep. They are plain dicts, shared, so nothing may change them."""

from collections.abc import Mapping
from functools import lru_cache
from sys import intern

# CPython trims the spare capacity of an instance's dict by one entry for each instance, from this many.
_SPARE_ENTRIES = 30


def shared_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """An equal dict: the very same one if a recent object had these labels too."""
    return _shared(tuple(labels), tuple(labels.values()))


@lru_cache(maxsize=256)
def _shared(keys: tuple[str, ...], values: tuple[str, ...]) -> dict[str, str]:
    labels = _blank(keys).copy()
    labels.update(zip(keys, map(intern, values), strict=True))
    return labels


@lru_cache(maxsize=256)
def _blank(keys: tuple[str, ...]) -> dict[str, str]:
    """Copies of an instance's dict share one table of keys (PEP 412), which halves their size."""
    holder = type("Labels", (), {})
    blank: dict[str, str] = vars(holder())
    for key in keys:
        blank[intern(key)] = ""
    for _ in range(_SPARE_ENTRIES):
        holder()
    return blank
