"""JSON that stays encoded, and is parsed at most once.

What is read from it is kept on the bytes themselves. Since those cannot change, nothing is ever stale,
and since it goes when they go, no cache has a size that a fleet could outgrow.
"""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import TypeVar

T = TypeVar("T")


class Encoded(bytes):
    """Unlike plain bytes, it has a `__dict__`."""


@lru_cache(maxsize=256)
def shared(content: Encoded) -> Encoded:
    """Siblings have equal specs and arrive together, so they can hold one copy."""
    return content


def remembered(read: Callable[[bytes], T]) -> Callable[[bytes], T]:
    """For a function of the content alone, whose result nobody modifies."""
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
