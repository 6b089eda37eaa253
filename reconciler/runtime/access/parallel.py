"""Running several writes at once."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

from reconciler.runtime.access.freeze import Frozen
from reconciler.runtime.access.writer import StaleCache

T = TypeVar("T")

WIDTH = 32


async def gather_all(*work: Awaitable[object]) -> None:
    """No write is abandoned half way: the gravest failure is raised once all have ended."""
    if len(work) < 2:
        for only in work:
            await only
        return
    outcomes = await asyncio.gather(*work, return_exceptions=True)
    if failures := [outcome for outcome in outcomes if isinstance(outcome, BaseException)]:
        raise min(failures, key=lambda each: (isinstance(each, Frozen), isinstance(each, StaleCache)))


async def for_each(items: Iterable[T], act: Callable[[T], Awaitable[object]]) -> None:
    listed = list(items)
    for start in range(0, len(listed), WIDTH):
        await gather_all(*map(act, listed[start : start + WIDTH]))


def for_each_task(items: Sequence[T], act: Callable[[T], Awaitable[object]]) -> list[Awaitable[None]]:
    """`for_each` as work for `gather_all`, or none without items: a task costs more than most reconciles."""
    return [for_each(items, act)] if items else []


async def slow_start(
    items: Sequence[T], act: Callable[[T], Awaitable[object]], still_wanted: Callable[[], bool]
) -> None:
    """One first, then more at a time, so that a refusal costs one request and not a fleet's worth."""
    start, width = 0, 1
    while start < len(items):
        if not still_wanted():
            raise StaleCache("the owner changed while its children were being created")
        await gather_all(*map(act, items[start : start + width]))
        start, width = start + width, min(width * 4, WIDTH)
