"""Waiting on a condition instead of a clock."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar, cast

T = TypeVar("T")


async def eventually(
    check: Callable[[], Awaitable[T]] | Callable[[], T], timeout: float = 30.0, interval: float = 0.05
) -> T:
    """Calls `check` until it returns something truthy without an AssertionError, and returns that."""
    __tracebackhide__ = True
    started = time.monotonic()
    while True:
        failure = None
        try:
            result = check()
            if inspect.isawaitable(result):
                result = await result
            if result:
                return cast(T, result)
            last = f"it returned {result!r}"
        except AssertionError as error:
            failure, last = error, str(error)
        waited = time.monotonic() - started
        if waited >= timeout:
            name = getattr(check, "__qualname__", check)
            raise AssertionError(f"{name} did not hold within {timeout:g} s: {last}") from failure
        # Polling slows as the wait grows, to leave the processor to what is being waited for.
        await asyncio.sleep(max(interval, min(waited / 10, 0.5)))
