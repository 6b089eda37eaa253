"""Whether a shard is in a burst of pressing writes, for which the others can wait."""

import asyncio
import math
import time
from collections.abc import Callable

QUIET_SECONDS = 0.4


class Lull:
    def __init__(self) -> None:
        self._quiet_at = -math.inf
        self._waiting: set[Callable[[], None]] = set()

    @property
    def quiet(self) -> bool:
        return time.monotonic() >= self._quiet_at

    def disturb(self) -> None:
        self._quiet_at = time.monotonic() + QUIET_SECONDS

    def when_quiet(self, call: Callable[[], None]) -> None:
        """Calls it once, however often it is given. One timer serves all, so that waiting costs nothing."""
        first = not self._waiting
        self._waiting.add(call)
        if first:
            self._check()

    def _check(self) -> None:
        if not self.quiet:
            asyncio.get_running_loop().call_later(self._quiet_at - time.monotonic(), self._check)
            return
        waiting, self._waiting = self._waiting, set()
        for call in waiting:
            call()
