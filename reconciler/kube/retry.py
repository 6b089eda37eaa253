"""Trying again and waiting: retries of transient failures, and polling."""

import asyncio
import contextlib
import random
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from tenacity import AsyncRetrying, retry_if_exception, retry_if_not_result, stop_after_attempt, wait_fixed

from reconciler.api.backoff import backoff
from reconciler.kube.errors import KubeError, is_transient, retry_after

T = TypeVar("T")


async def retry_transient(attempt: Callable[[], Awaitable[T]], attempts: int) -> T:
    """Calls the coroutine function `attempt` up to `attempts` times, for as long as it fails transiently.

    The first attempt is made directly, because setting up tenacity costs a third of a request's CPU.
    """
    try:
        return await attempt()
    except KubeError as error:
        if attempts < 2 or not is_transient(error):
            raise
        await asyncio.sleep(_pause(error, 0))
    return await AsyncRetrying(
        retry=retry_if_exception(is_transient),
        wait=lambda state: _pause(state.outcome and state.outcome.exception(), state.attempt_number),
        stop=stop_after_attempt(attempts - 1),
        reraise=True,
    )(attempt)


def _pause(error: object, doublings: int) -> float:
    asked = retry_after(error)
    return random.uniform(0, backoff(0.1, 2.0, doublings)) if asked is None else min(asked, 60.0)


async def poll(read: Callable[[], Awaitable[T]], seconds: float, until: Callable[[Any], bool] = bool) -> T:
    """Calls the coroutine function `read` every `seconds`, and returns the first result that is accepted."""
    return await AsyncRetrying(retry=retry_if_not_result(until), wait=wait_fixed(seconds))(read)


async def wait_up_to(seconds: float, work: Awaitable[object]) -> None:
    """Waits for `work`, and cancels it without an error when the time is up."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await work
