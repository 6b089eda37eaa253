"""How a shard reaches the placement actor, wherever that runs."""

from typing import Protocol


class PlacementUnavailable(Exception):
    """The placement actor is starting, restarting or gone."""


class PlacementPort(Protocol):
    async def place(self, batch: bytes) -> bytes: ...

    async def wakeups(self, shard: int, epoch: str) -> bytes: ...
