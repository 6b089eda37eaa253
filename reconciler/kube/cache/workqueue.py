"""A queue of keys to reconcile."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Mapping
from typing import Generic, TypeVar

from reconciler.api.backoff import backoff

K = TypeVar("K", bound=Hashable)


class WorkQueue(Generic[K]):
    """A queue of keys in which equal keys merge, and no key is handed to two workers at once.

    Each key belongs to a lane, which is first in, first out. Lanes take turns, and one has at most
    `lane_width` keys running, so neither a long backlog nor slow work in one lane starves another.
    """

    def __init__(
        self,
        first_retry: float = 0.05,
        longest_retry: float = 60.0,
        lane: Callable[[K], Hashable] = lambda key: None,
        lane_width: int | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._first_retry, self._longest_retry, self._clock = first_retry, longest_retry, clock
        self._lane, self._lane_width = lane, lane_width
        self._lanes: dict[Hashable, deque[K]] = {}
        self._busy: Counter[Hashable] = Counter()
        # The lanes that have a key and capacity to run it, each once.
        self._turns: asyncio.Queue[Hashable] = asyncio.Queue()
        self._in_turn: set[Hashable] = set()
        self._waiting_since: dict[K, float] = {}
        self._running: dict[K, Hashable] = {}
        # With its time, since uvloop gives a delay of 0 a handle that has none.
        self._timers: dict[K, tuple[float, asyncio.Handle]] = {}
        self._failures: dict[K, int] = {}
        self._failing_since: dict[K, float] = {}

    def __len__(self) -> int:
        return len(self._waiting_since)

    @property
    def idle(self) -> bool:
        """No key is waiting or running, though some may be delayed."""
        return not self._waiting_since and not self._running

    @property
    def failures(self) -> Mapping[K, int]:
        """How often each key has been retried since it last succeeded."""
        return self._failures

    def delays(self) -> list[float]:
        """The seconds until each delayed key is added."""
        now = asyncio.get_running_loop().time()
        return [due - now for due, _ in self._timers.values()]

    def add_delayed_now(self) -> None:
        """Add every delayed key now."""
        for key, (_, timer) in list(self._timers.items()):
            timer.cancel()
            self._fire(key)

    def oldest_age(self) -> float:
        now = self._clock()
        return now - next(iter(self._waiting_since.values()), now)

    def add(self, key: K) -> None:
        if key not in self._waiting_since:
            self._waiting_since[key] = self._clock()
            if key not in self._running:
                self._enter(key)

    def add_after(self, key: K, delay: float) -> None:
        """The earliest deadline for a key wins."""
        loop = asyncio.get_running_loop()
        due = loop.time() + delay
        if timer := self._timers.get(key):
            if timer[0] <= due:
                return
            timer[1].cancel()
        self._timers[key] = due, loop.call_later(delay, self._fire, key)

    def retry(self, key: K) -> float:
        """Add `key` after a delay, which is returned and doubles until `succeeded`.

        It never exceeds the time for which the key has been failing. Events bring attempts forward, so a
        burst of them would otherwise turn a fault of two seconds into the longest delay.
        """
        now = self._clock()
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        failing_for = max(now - self._failing_since.setdefault(key, now), self._first_retry)
        delay = backoff(self._first_retry, min(self._longest_retry, failing_for), failures - 1)
        self.add_after(key, delay)
        return delay

    def succeeded(self, key: K) -> None:
        self._failures.pop(key, None)
        self._failing_since.pop(key, None)

    async def get(self) -> K:
        """The next key, which the caller must hand back with `done`."""
        lane = await self._turns.get()
        self._in_turn.remove(lane)
        key = self._lanes[lane].popleft()
        if not self._lanes[lane]:
            del self._lanes[lane]
        del self._waiting_since[key]
        self._running[key] = lane
        self._busy[lane] += 1
        self._offer(lane)
        return key

    def done(self, key: K) -> None:
        lane = self._running.pop(key)
        self._busy[lane] -= 1
        if not self._busy[lane]:
            del self._busy[lane]
        self._offer(lane)
        if key in self._waiting_since:
            self._enter(key)

    def _enter(self, key: K) -> None:
        lane = self._lane(key)
        self._lanes.setdefault(lane, deque()).append(key)
        self._offer(lane)

    def _offer(self, lane: Hashable) -> None:
        if lane in self._lanes and lane not in self._in_turn and self._busy[lane] != self._lane_width:
            self._in_turn.add(lane)
            self._turns.put_nowait(lane)

    def _fire(self, key: K) -> None:
        del self._timers[key]
        self.add(key)
