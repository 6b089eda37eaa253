"""What an actor tells its supervisor."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily


@dataclass(frozen=True)
class Report:
    # Every cache is synced.
    ready: bool
    families: list[Metric]


Samples = Iterable[tuple[Mapping[str, str], float]]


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
