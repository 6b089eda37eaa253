"""One shard: while it has the right to, it reconciles the objects in its slots."""

import asyncio
from collections import Counter
from typing import Any

from prometheus_client import Metric

from reconciler.kube.cache.informer import Informer
from reconciler.kube.client import Client
from reconciler.runtime.config import Config
from reconciler.runtime.leadership.lease_guard import LeaseGuard
from reconciler.runtime.metrics.instruments import ActorReport, TimeBudgetCache, by, counter, gauge, histogram
from reconciler.runtime.metrics.process import READS, WRITES, ApiUse, ProcessMetrics
from reconciler.runtime.placement.protocol import PlacementPort
from reconciler.runtime.shard.dry_run_end import DryRunEnd, FinalReport, ObservedPlacement
from reconciler.runtime.shard.dry_run_summary import DryRunSummary
from reconciler.runtime.shard.manager import OUTCOMES, Manager, Timings


class Shard:
    def __init__(self, config: Config, index: int, placement: PlacementPort) -> None:
        self._observed = ObservedPlacement(placement) if config.once else None
        self._config, self._index, self._placement = config, index, self._observed or placement
        self._summary: DryRunSummary | None = None
        self._client = Client(config.access, config.timeouts)
        self._tenure = LeaseGuard(config, index, self._client.transport.window)
        self._client.transport.act_as(self._tenure.holder, self._tenure.check)
        self._vitals = ProcessMetrics(f"shard-{index}")
        self._api = ApiUse(f"shard-{index}", self._client, READS + WRITES)
        self._outcomes, self._timings = Counter(dict.fromkeys(OUTCOMES, 0)), Timings()
        self._start_afresh()

    async def run(self) -> None:
        async with self._client, self._vitals.taken():
            await self._tenure.serve(self._term)

    def report(self) -> ActorReport:
        who, dispatcher = {"shard": str(self._index)}, self._dispatcher
        families = [
            *self._work_families(who),
            *dispatcher.fleet.families(**who),
            *self._api.families(self._cached(), dispatcher.label_informers),
            *self._vitals.families(),
        ]
        if self._summary:
            return FinalReport(dispatcher.synced, families, self._summary)
        return ActorReport(dispatcher.synced, families)

    def _work_families(self, who: dict[str, str]) -> list[Metric]:
        queue, timings = self._dispatcher.queue, self._timings
        gauges = {
            "shard_lease_held": ("Whether the shard may write.", self._tenure.held),
            "queue_depth": ("Objects waiting for a pass.", len(queue)),
            "queue_oldest_seconds": ("The longest of those waits.", max(queue.oldest_age(), 0)),
            "awaiting_placement": ("RoleSets whose request has no answer.", self._awaiting()),
            "frozen": (
                "Whether deletions are stopped for everything.",
                self._dispatcher.tools.brake.holds_all,
            ),
            "frozen_services": ("StormServices for which deletions are stopped.", self._frozen()),
        }
        outcomes = (
            (who | {"kind": kind, "result": result}, n) for (kind, result), n in self._outcomes.items()
        )
        return [
            counter(
                "reconciles", "Passes. One is repeated when it finds its cache behind the server.", outcomes
            ),
            histogram("reconcile_seconds", "How long a pass takes.", by("kind", timings.passes, **who)),
            histogram(
                "group_time_to_ready_seconds",
                "From a RoleSet's creation until it is first Ready.",
                [(who, timings.to_ready)],
            ),
            *(gauge(name, about, [(who, value)]) for name, (about, value) in gauges.items()),
        ]

    def _cached(self) -> list[Informer[Any]]:
        return [cache.informer for cache in self._dispatcher.caches]

    def _start_afresh(self) -> None:
        self._dispatcher = Manager(
            self._config, self._index, self._client, self._placement, self._outcomes, self._timings
        )
        tools = self._dispatcher.tools
        self._awaiting = TimeBudgetCache(lambda: tools.placement.waiting)
        self._frozen = TimeBudgetCache(
            lambda: sum(map(tools.brake.holds_service, tools.caches.services.store))
        )

    async def _summarise(self, placement: ObservedPlacement) -> None:
        self._summary = await DryRunEnd(self._dispatcher, placement).wait()

    async def _term(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                if self._observed:
                    tasks.create_task(self._summarise(self._observed), name="end of the dry run")
                await self._dispatcher.run()
        finally:
            self._api.count_relists([*self._cached(), *self._dispatcher.label_informers])
            self._start_afresh()
