"""Whether a shard is in a burst: making urgent writes, or seeing its new pods bound and started."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_SECONDS = 0.4


class BurstDetector:
    """Tells when a burst has ended, so that writes which can wait do not compete with it."""

    def __init__(self) -> None:
        self._quiet_at = -math.inf
        self._urgent_writes = 0
        self._waiting: set[Callable[[], None]] = set()

    @property
    def quiet(self) -> bool:
        return not self._urgent_writes and time.monotonic() >= self._quiet_at

    @contextmanager
    def urgent_write(self) -> Iterator[None]:
        """Makes it a burst for as long as the enclosed write takes, and a little longer."""
        self._urgent_writes += 1
        try:
            yield
        finally:
            self._urgent_writes -= 1
            self.extend()

    def extend(self) -> None:
        self._quiet_at = time.monotonic() + QUIET_SECONDS

    def when_quiet(self, call: Callable[[], None]) -> None:
        """Calls it once, however often it is given. One timer serves all, so that waiting costs nothing."""
        first = not self._waiting
        self._waiting.add(call)
        if first:
            self._check()

    def _check(self) -> None:
        if not self.quiet:
            asyncio.get_running_loop().call_later(QUIET_SECONDS / 4, self._check)
            return
        waiting, self._waiting = self._waiting, set()
        for call in waiting:
            call()
