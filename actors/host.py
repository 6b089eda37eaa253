"""What every actor does: host one plain asyncio service for the life of its process."""

import asyncio
import logging
import os
from collections.abc import Mapping
from typing import Generic, Protocol, TypeVar

import psutil

from actors.local_ray.driver_watch import follow_driver
from actors.logs import Line, Outbox, set_level, trace_of
from reconciler.api.errors import StormrayError
from reconciler.runtime.gc_tuning import tune_gc
from reconciler.runtime.metrics.instruments import ActorReport

TRIM_SECONDS = 15.0


class HostedService(Protocol):
    """A plain asyncio service that an actor can run and report on."""

    async def run(self) -> None: ...

    @property
    def ready(self) -> bool: ...

    def report(self) -> ActorReport: ...


S = TypeVar("S", bound=HostedService)


class Host(Generic[S]):
    """The base class of the actors, which runs one service once.

    The supervisor replaces the process, never just the service.
    """

    def __init__(self, service: S) -> None:
        self.service = service
        self._outbox = Outbox()
        self._running: asyncio.Task[None] | None = None
        self._trimming: asyncio.Task[None] | None = None

    async def start(self, environment: Mapping[str, str], log_level: int) -> int:
        """Start the service, and return the process id."""
        tune_gc()
        os.environ.update(environment)
        follow_driver()
        logging.basicConfig(handlers=[self._outbox], force=True)
        logging.captureWarnings(True)
        set_level(log_level)
        self._running = asyncio.create_task(self.service.run(), name="service")
        self._trimming = asyncio.create_task(_trim_heap(), name="trim heap")
        return os.getpid()

    async def ended(self) -> tuple[str, str]:
        """Wait until the service ends, and say why it did, with the traceback if it crashed."""
        assert self._running is not None
        await asyncio.wait([self._running])
        error = None if self._running.cancelled() else self._running.exception()
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        if error is None:
            return "it returned", ""
        if isinstance(error, StormrayError):
            return str(error), ""
        return "it crashed", trace_of(error)

    async def stop(self) -> list[Line]:
        """Let the service clean up, and return what it has logged since the last call of `logs`."""
        if self._running is not None:
            self._running.cancel()
            await asyncio.wait([self._running])
        return self._outbox.last_batch()

    async def logs(self) -> list[Line]:
        return await self._outbox.next_batch()

    async def ready(self) -> bool:
        return self.service.ready

    async def report(self) -> ActorReport:
        return self.service.report()


async def _trim_heap() -> None:
    """Gives the allocator's free pages back to the system, now and then.

    TLS takes buffers of 256 KiB. Small objects split the holes that those leave, so the heap grows while
    what it holds does not, and by itself glibc gives back only its top.
    """
    while True:
        await asyncio.sleep(TRIM_SECONDS)
        psutil.heap_trim()
