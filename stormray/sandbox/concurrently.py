"""Many requests at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")

# Half of a client's connections, so that heartbeats and pods are served meanwhile.
WIDTH = 32


async def for_each(items: Iterable[T], action: Callable[[T], Awaitable[object]]) -> None:
    """A failure or a cancellation starts no more, and waits for those under way.

    So no request can land after the clean-up that follows has looked for its effects.
    """
    waiting = list(items)[::-1]

    async def work() -> None:
        try:
            while waiting:
                await action(waiting.pop())
        finally:
            waiting.clear()

    workers = asyncio.gather(*(work() for _ in range(min(WIDTH, len(waiting)))), return_exceptions=True)
    try:
        outcomes = await asyncio.shield(workers)
    except asyncio.CancelledError:
        waiting.clear()
        await workers
        raise
    for outcome in outcomes:
        if outcome is not None:
            raise outcome
