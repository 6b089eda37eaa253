"""Slots: the fixed partition of objects that shards divide among themselves."""

import hashlib
from collections.abc import Iterable
from functools import lru_cache

SLOTS = 64


@lru_cache(maxsize=1024)
def slot_of(namespace: str, name: str) -> int:
    return hashlib.sha256(f"{namespace}/{name}".encode()).digest()[0] % SLOTS


def slots_of_shard(index: int, shards: int) -> range:
    return range(index, SLOTS, shards)


def within(label: str, slots: Iterable[int]) -> str:
    return f"{label} in ({','.join(map(str, slots))})"


def outside(label: str, slots: Iterable[int]) -> str:
    """Also selects objects where the label is missing or is no slot at all."""
    return f"{label} notin ({','.join(map(str, slots))})"
