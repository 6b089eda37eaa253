"""What any of the job's processes can say of itself, and of its use of the API server."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Sequence
from itertools import product
from typing import Any
from weakref import WeakKeyDictionary

import psutil
from prometheus_client import Metric

from reconciler.kube.cache.informer import Informer
from reconciler.kube.client import Client
from reconciler.runtime.metrics.instruments import Registry, counter, gauge, labelled

PULSE_SECONDS = 0.25
READS = ("GET", "WATCH")
WRITES = ("POST", "PATCH", "DELETE")
# Prometheus cannot see the first step of a counter that appears at 1, so these start at 0.
_EXPECTED_CODES = (0, 200, 401, 403, 404, 409, 429, 500, 503)


class ProcessMetrics:
    """A process's processor time, memory and event loop lag."""

    def __init__(self, actor: str) -> None:
        self._actor, self._registry = actor, Registry()
        self._lag = self._registry.histogram("event_loop_lag_seconds", "How late a timer fires.")

    @contextlib.asynccontextmanager
    async def measuring(self) -> AsyncIterator[None]:
        probe = asyncio.create_task(self._measure_lag(), name="event loop lag")
        try:
            yield
        finally:
            probe.cancel()

    def families(self) -> list[Metric]:
        cpu = counter("actor_cpu_seconds", "Processor time of the process.", time.process_time())
        resident = psutil.Process().memory_info().rss
        memory = gauge("actor_memory_bytes", "Resident memory of the process.", resident)
        return labelled([cpu, memory, *self._registry.collect()], actor=self._actor)

    async def _measure_lag(self) -> None:
        while True:
            due = time.monotonic() + PULSE_SECONDS
            await asyncio.sleep(PULSE_SECONDS)
            self._lag.observe(max(time.monotonic() - due, 0.0))


class ApiUse:
    """An actor's metrics of requests, watches and caches. It outlives the informers of each term."""

    def __init__(self, actor: str, client: Client, verbs: Sequence[str], late: Sequence[str] = ()) -> None:
        """`late` names kinds whose watches begin only once their CRDs are found. Until then they report 0."""
        self._actor, self._transport, self._late = actor, client.transport, late
        expected = product(verbs, _EXPECTED_CODES)
        self._expected = {("POST", 201) if each == ("POST", 200) else each: 0 for each in expected}
        self._relists = 0
        self._counted: WeakKeyDictionary[Informer[Any], int] = WeakKeyDictionary()

    def count_relists(self, informers: Iterable[Informer[Any]]) -> None:
        for informer in informers:
            self._relists += informer.relists - self._counted.get(informer, 0)
            self._counted[informer] = informer.relists

    def families(self, caches: Sequence[Informer[Any]], others: Sequence[Informer[Any]] = ()) -> list[Metric]:
        """`others` are watches whose objects are in `caches` too, or hardly count."""
        self.count_relists([*caches, *others])
        now = time.monotonic()
        cached, silence = Counter(dict.fromkeys(self._late, 0)), dict.fromkeys(self._late, 0.0)
        for informer in caches:
            cached[informer.resource.kind] += len(informer.store)
        for informer in (*caches, *others):
            kind = informer.resource.kind
            silence[kind] = max(silence.get(kind, 0.0), now - (informer.heard_at or now))
        sent = self._expected | self._transport.requests
        about_silence = "Time since the watch last brought data or was ended in order."
        families = [
            gauge("cached_objects", "Objects in the caches.", cached, "kind"),
            gauge("watch_silence_seconds", about_silence, silence, "kind"),
            counter("relists", "Listings repeated because a watch could not resume.", self._relists),
            counter("api_requests", "Requests to the API server. Code 0 is no answer.", sent, "verb", "code"),
            counter("api_throttled_seconds", "Time spent waiting for --qps.", self._transport.limit.waited),
        ]
        return labelled(families, actor=self._actor)
