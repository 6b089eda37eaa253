"""How a fleet fared, counted from its pods alone."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from stormray.demo.snapshot import Pod

TARGET = 0.95


@dataclass(frozen=True)
class Tally:
    groups: int
    # Every pod is Ready, and all are in one rack.
    whole: int
    # Not whole, yet some pod holds a node.
    partial: int
    gpus_serving: int
    gpus_stranded: int
    pods_pending: int

    @property
    def meets_target(self) -> bool:
        return self.whole >= TARGET * self.groups and self.partial == 0


def tally(sizes: Mapping[str, int], pods: Iterable[Pod], racks: Mapping[str, str]) -> Tally:
    """`sizes` is each one-group service's pod count, and `racks` each node's rack."""
    by_service: dict[str, list[Pod]] = defaultdict(list)
    for pod in pods:
        by_service[pod.service].append(pod)
    whole = partial = serving = stranded = pending = 0
    for service, size in sizes.items():
        bound = [pod for pod in by_service[service] if pod.node]
        pending += len(by_service[service]) - len(bound)
        gpus = sum(pod.gpus for pod in bound)
        if sum(pod.ready for pod in bound) == size and len({racks[pod.node] for pod in bound}) == 1:
            whole, serving = whole + 1, serving + gpus
        elif bound:
            partial, stranded = partial + 1, stranded + gpus
    return Tally(len(sizes), whole, partial, serving, stranded, pending)
