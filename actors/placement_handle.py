"""A shard's way to the placement actor, whichever process is that actor now."""

import asyncio
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from reconciler.runtime.placement.protocol import PlacementUnavailable

PLACEMENT = "placement"


class RayPlacement:
    """A `PlacementPort` over Ray, which looks the actor up again after it has been replaced."""

    def __init__(self) -> None:
        self._actor: Any = None

    async def place(self, batch: bytes) -> bytes:
        return await self._call("place", batch)

    async def wakeups(self, shard: int, cursor: str) -> bytes:
        return await self._call("wakeups", shard, cursor)

    async def _call(self, method: str, *arguments: object) -> bytes:
        actor = self._actor or await self._find()
        try:
            answer: bytes = await getattr(actor, method).remote(*arguments)
        except RayTaskError as error:
            raise error.cause from error
        except RayError as error:
            if self._actor is actor:
                self._actor = None
            raise PlacementUnavailable("the placement actor is restarting") from error
        return answer

    async def _find(self) -> Any:
        try:
            self._actor = await asyncio.to_thread(ray.get_actor, PLACEMENT)
        except (ValueError, RayError) as error:
            raise PlacementUnavailable("the placement actor is not running") from error
        return self._actor
