"""A queue of keys to reconcile."""

import asyncio
import time
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


class WorkQueue(Generic[K]):
    """First in, first out. Equal keys merge, and no key is handed to two workers at once."""

    def __init__(self, first_retry: float = 0.05, longest_retry: float = 60.0) -> None:
        self._first_retry, self._longest_retry = first_retry, longest_retry
        self._ready: asyncio.Queue[K] = asyncio.Queue()
        self._waiting_since: dict[K, float] = {}
        self._running: set[K] = set()
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._failures: dict[K, int] = {}

    def __len__(self) -> int:
        return len(self._waiting_since)

    @property
    def idle(self) -> bool:
        return not self._waiting_since and not self._running

    def oldest_age(self) -> float:
        return time.monotonic() - next(iter(self._waiting_since.values()), time.monotonic())

    def add(self, key: K) -> None:
        if key not in self._waiting_since:
            self._waiting_since[key] = time.monotonic()
            if key not in self._running:
                self._ready.put_nowait(key)

    def add_after(self, key: K, delay: float) -> None:
        """The earliest deadline for a key wins."""
        loop = asyncio.get_running_loop()
        if timer := self._timers.get(key):
            if timer.when() <= loop.time() + delay:
                return
            timer.cancel()
        self._timers[key] = loop.call_later(delay, self._fire, key)

    def retry(self, key: K) -> float:
        """Add `key` after a delay, which is returned and doubles until `succeeded`."""
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        delay = min(self._first_retry * 2.0 ** min(failures - 1, 30), self._longest_retry)
        self.add_after(key, delay)
        return delay

    def succeeded(self, key: K) -> None:
        self._failures.pop(key, None)

    async def get(self) -> K:
        """The next key, which the caller must hand back with `done`."""
        key = await self._ready.get()
        del self._waiting_since[key]
        self._running.add(key)
        return key

    def done(self, key: K) -> None:
        self._running.remove(key)
        if key in self._waiting_since:
            self._ready.put_nowait(key)

    def _fire(self, key: K) -> None:
        del self._timers[key]
        self.add(key)
