"""How many requests one client has in flight."""

import asyncio

WIDEST = 64
NARROWEST = 4


class ConcurrencyLimit:
    """A semaphore whose width can change. Those who must wait are served in order."""

    def __init__(self) -> None:
        self.width = WIDEST
        self._used = 0
        self._turn, self._changed = asyncio.Lock(), asyncio.Event()

    def adapt(self, congested: bool) -> None:
        """Narrows or widens the limit. It narrows faster than it widens."""
        self.width = max(self.width // 4, NARROWEST) if congested else min(self.width * 3 // 2, WIDEST)
        self._changed.set()

    async def __aenter__(self) -> None:
        if self._used >= self.width or self._turn.locked():
            async with self._turn:
                while self._used >= self.width:
                    self._changed.clear()
                    await self._changed.wait()
        self._used += 1

    async def __aexit__(self, *_: object) -> None:
        self._used -= 1
        self._changed.set()
