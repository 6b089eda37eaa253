"""What any of the job's processes can say of itself, and of its use of the API server."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import psutil
from prometheus_client import Metric

from reconciler.kube.cache.informer import Informer
from reconciler.kube.client import Client
from reconciler.runtime.metrics.instruments import Histogram, by, counter, gauge, histogram

PULSE_SECONDS = 0.25
READS = ("GET", "WATCH")
WRITES = ("POST", "PATCH", "DELETE")
# Prometheus cannot see the first step of a counter that appears at 1, so these start at 0.
_EXPECTED_CODES = (0, 200, 401, 403, 404, 409, 429, 500, 503)


class ProcessMetrics:
    def __init__(self, actor: str) -> None:
        self._who, self._lag = {"actor": actor}, Histogram()

    @contextlib.asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        pulse = asyncio.create_task(self._pulse(), name="pulse")
        try:
            yield
        finally:
            pulse.cancel()

    def families(self) -> list[Metric]:
        who, resident = self._who, psutil.Process().memory_info().rss
        return [
            counter("actor_cpu_seconds", "Processor time of the process.", [(who, time.process_time())]),
            gauge("actor_memory_bytes", "Resident memory of the process.", [(who, resident)]),
            histogram("event_loop_lag_seconds", "How late a timer fires.", [(who, self._lag)]),
        ]

    async def _pulse(self) -> None:
        while True:
            due = time.monotonic() + PULSE_SECONDS
            await asyncio.sleep(PULSE_SECONDS)
            self._lag.observe(max(time.monotonic() - due, 0.0))


class ApiUse:
    """Outlives the informers, which are new in each term."""

    def __init__(self, actor: str, client: Client, verbs: Sequence[str]) -> None:
        self._actor, self._transport = actor, client.transport
        self._expected = {
            (verb, 201 if (verb, code) == ("POST", 200) else code): 0
            for verb in verbs
            for code in _EXPECTED_CODES
        }
        self._relists = 0
        self._counted: WeakKeyDictionary[Informer[Any], int] = WeakKeyDictionary()

    def count_relists(self, informers: Iterable[Informer[Any]]) -> None:
        for informer in informers:
            self._relists += informer.relists - self._counted.get(informer, 0)
            self._counted[informer] = informer.relists

    def families(self, caches: Sequence[Informer[Any]], others: Sequence[Informer[Any]] = ()) -> list[Metric]:
        """`others` are watches whose objects are in `caches` too, or hardly count."""
        self.count_relists([*caches, *others])
        who, now = {"actor": self._actor}, time.monotonic()
        cached, silence = Counter[str](), dict[str, float]()
        for informer in caches:
            cached[informer.resource.kind] += len(informer.store)
        for informer in (*caches, *others):
            kind = informer.resource.kind
            silence[kind] = max(silence.get(kind, 0.0), now - (informer.heard_at or now))
        requests = self._expected | self._transport.requests
        return [
            gauge("cached_objects", "Objects in the caches.", by("kind", cached, **who)),
            gauge(
                "watch_silence_seconds",
                "Time since the watch last brought data or was ended in order.",
                by("kind", silence, **who),
            ),
            counter("relists", "Listings repeated because a watch could not resume.", [(who, self._relists)]),
            counter(
                "api_requests",
                "Requests to the API server. Code 0 is no answer.",
                ((who | {"verb": verb, "code": str(code)}, n) for (verb, code), n in requests.items()),
            ),
            counter(
                "api_throttled_seconds",
                "Time spent waiting for --qps.",
                [(who, self._transport.limit.waited)],
            ),
        ]
