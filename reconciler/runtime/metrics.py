"""What an actor tells its supervisor."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from reconciler.kube.client import Client
from reconciler.kube.informer import Informer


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


def api_families(actor: str, client: Client, informers: Iterable[Informer[Any]]) -> list[Metric]:
    """What any actor can say of its caches and its use of the API server."""
    who, transport = {"actor": actor}, client.transport
    cached: Counter[str] = Counter()
    relists = 0
    for informer in informers:
        cached[informer.resource.kind] += len(informer.store)
        relists += informer.relists
    return [
        gauge(
            "cached_objects", "Objects in the caches.", ((who | {"kind": k}, n) for k, n in cached.items())
        ),
        counter("relists", "Listings repeated because a watch could not resume.", [(who, relists)]),
        counter(
            "api_requests",
            "Requests to the API server. Code 0 is no answer.",
            ((who | {"verb": verb, "code": str(code)}, n) for (verb, code), n in transport.requests.items()),
        ),
        counter("api_throttled_seconds", "Time spent waiting for --qps.", [(who, transport.limit.waited)]),
    ]
