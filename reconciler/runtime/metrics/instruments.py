"""What an actor tells its supervisor, and the instruments that it measures with.

Reports are asked for every few seconds, on the event loop that does the work. So nothing here takes
a lock, and whatever costs more as the fleet grows is either kept by increments or `TimeBudgetCache`.
"""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Generic, TypeVar

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

T = TypeVar("T")

# Bucket bounds in seconds, for work that takes from a millisecond to a request's timeout.
LATENCIES = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0)


@dataclass(frozen=True)
class ActorReport:
    # Every cache is synced.
    ready: bool
    families: list[Metric]


class Histogram:
    def __init__(self, bounds: Sequence[float] = LATENCIES) -> None:
        self.bounds, self.counts, self.sum = bounds, [0] * (len(bounds) + 1), 0.0

    def observe(self, value: float, times: int = 1) -> None:
        self.counts[bisect_left(self.bounds, value)] += times
        self.sum += value * times


class TimeBudgetCache(Generic[T]):
    """Reuses an answer for long enough that computing it takes a small share of the processor.

    In a small fleet that is a few milliseconds, and in any fleet at most `LONGEST_SECONDS`.
    """

    SHARE = 0.005
    LONGEST_SECONDS = 15.0

    def __init__(self, compute: Callable[[], T]) -> None:
        self._compute, self._until = compute, float("-inf")

    def __call__(self) -> T:
        if time.monotonic() >= self._until:
            started = time.thread_time()
            self._answer = self._compute()
            cost = time.thread_time() - started
            self._until = time.monotonic() + min(cost / self.SHARE, self.LONGEST_SECONDS)
        return self._answer


Samples = Iterable[tuple[Mapping[str, str], float]]


def by(label: str, values: Mapping[str, T], **common: str) -> list[tuple[dict[str, str], T]]:
    """One sample for each key of `values`."""
    return [(common | {label: key}, value) for key, value in values.items()]


def gauge(name: str, help_text: str, samples: Samples) -> Metric:
    family = GaugeMetricFamily(f"stormray_{name}", help_text)
    for labels, value in samples:
        family.add_sample(family.name, dict(labels), value)
    return family


def counter(name: str, help_text: str, samples: Samples) -> Metric:
    family = CounterMetricFamily(f"stormray_{name}", help_text)
    for labels, value in samples:
        family.add_sample(f"{family.name}_total", dict(labels), value)
    return family


def histogram(name: str, help_text: str, samples: Iterable[tuple[Mapping[str, str], Histogram]]) -> Metric:
    family = Metric(f"stormray_{name}", help_text, "histogram")
    for labels, each in samples:
        for bound, count in zip((*map(str, each.bounds), "+Inf"), accumulate(each.counts), strict=True):
            family.add_sample(f"{family.name}_bucket", {**labels, "le": bound}, count)
        family.add_sample(f"{family.name}_count", dict(labels), sum(each.counts))
        family.add_sample(f"{family.name}_sum", dict(labels), each.sum)
    return family
