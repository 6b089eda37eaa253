"""Finding the end of a dry run: the moment from which only a change in the cluster would bring a write."""

import asyncio
import time
from dataclasses import dataclass

from msgspec import msgpack

from reconciler.api.text import listed
from reconciler.runtime.access.dry_run import DryRunWriter
from reconciler.runtime.metrics.instruments import ActorReport
from reconciler.runtime.placement.protocol import PlacementAnswer, PlacementPort
from reconciler.runtime.shard.dry_run_summary import DryRunSummary, summarise
from reconciler.runtime.shard.manager import Manager

POLL_SECONDS = 0.05
# Every back-off and every wait for a status is shorter. Deadlines and cooldowns are not waited for.
LONGEST_DELAY_SECONDS = 35.0
# How often in a row a pass may fail before its object is given up.
ATTEMPTS = 6
# It gives up after waiting this long with no new write.
PATIENCE_SECONDS = 300.0


@dataclass(frozen=True)
class FinalReport(ActorReport):
    summary: DryRunSummary


class ObservedPlacement:
    """A `PlacementPort` that knows whether placement owes its shard an answer."""

    def __init__(self, port: PlacementPort) -> None:
        self._port = port
        self.has_answered = False

    async def place(self, batch: bytes) -> bytes:
        self.has_answered = False
        encoded = await self._port.place(batch)
        answer = msgpack.decode(encoded, type=PlacementAnswer)
        self.has_answered = None not in (*answer.victims.values(), *answer.moves.values())
        return encoded

    async def wakeups(self, shard: int, cursor: str) -> bytes:
        return await self._port.wakeups(shard, cursor)


class _Stalled(Exception):
    """Says what it was waiting for."""


class DryRunEnd:
    def __init__(self, dispatcher: Manager, placement: ObservedPlacement) -> None:
        writer = dispatcher.tools.writer
        assert isinstance(writer, DryRunWriter)
        self._dispatcher, self._writer, self._placement = dispatcher, writer, placement
        self._queue = dispatcher.queue

    async def wait(self) -> DryRunSummary:
        try:
            while await self._another_round():
                pass
            failing = sorted("{} {}/{}".format(*key) for key in self._queue.failures)
            incomplete = f"every pass over {listed(failing)} failed" if failing else ""
        except _Stalled as awaited:
            incomplete = f"it waited {PATIENCE_SECONDS:g} s for {awaited}"
        return summarise(self._dispatcher.caches, self._writer, incomplete)

    async def _another_round(self) -> bool:
        """Runs every delayed pass again. Some recur for ever, so only a new write calls for another round."""
        await self._until_idle()
        before = self._writer.said
        # A timer outlives its reason. A pass that comes too early sets it again.
        self._queue.hurry()
        await self._until_idle()
        if self._writer.said == before:
            await self._until_delayed_passes_are_due()
            await self._until_idle()
        return self._writer.said != before or any(n < ATTEMPTS for n in self._queue.failures.values())

    async def _until_delayed_passes_are_due(self) -> None:
        """Those that are delayed now, unless they run sooner."""
        delays = (delay for delay in self._queue.delays() if delay <= LONGEST_DELAY_SECONDS)
        last = time.monotonic() + max(delays, default=0) + POLL_SECONDS
        while any(delay <= last - time.monotonic() for delay in self._queue.delays()):
            await self._until_idle()
            if time.monotonic() > last:
                return

    async def _until_idle(self) -> None:
        """Idle at two looks in a row, because a question for placement takes a moment to be sent."""
        idle, said, since = 0, self._writer.said, time.monotonic()
        while idle < 2:
            await asyncio.sleep(POLL_SECONDS)
            awaited = self._awaited()
            idle = 0 if awaited else idle + 1
            if self._writer.said != said:
                said, since = self._writer.said, time.monotonic()
            elif awaited and time.monotonic() - since > PATIENCE_SECONDS:
                raise _Stalled(awaited)

    def _awaited(self) -> str:
        dispatcher = self._dispatcher
        if not dispatcher.synced:
            return "the cluster to be listed"
        if (
            not self._placement.has_answered
            or dispatcher.tools.placement.waiting
            or dispatcher.caches.outage.stale
        ):
            return "placement to answer"
        return "" if self._queue.idle else "its passes to end"
