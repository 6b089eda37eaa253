"""JSON that stays encoded, and is parsed at most once.

What is read from it is kept on the bytes themselves. Since those cannot change, nothing is ever stale,
and since it goes when they go, no cache has a size that a fleet could outgrow.
"""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import TypeVar

T = TypeVar("T")


class Encoded(bytes):
    """JSON bytes that can hold what was parsed from them, since unlike plain bytes they have a `__dict__`."""


def interner(size: int) -> Callable[[T], T]:
    """A function that returns the first copy that it saw of a value, among the last `size` distinct ones.

    Siblings have equal parts and arrive together, so they can hold one copy.
    """
    return lru_cache(maxsize=size)(lambda value: value)


def remembered(read: Callable[[bytes], T]) -> Callable[[bytes], T]:
    """Caches a function's result on the bytes. It must depend on them alone, and nobody may modify it."""
    name, for_plain = read.__qualname__, lru_cache(maxsize=256)(read)

    @wraps(read)
    def recall(content: bytes) -> T:
        if not isinstance(content, Encoded):
            return for_plain(content)
        known: dict[str, T] = content.__dict__
        if name not in known:
            known[name] = read(content)
        return known[name]

    return recall
