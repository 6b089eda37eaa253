"""A part of a history of demand, scaled down to a few of its cluster's nodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

from reconciler.api.cluster_views import Node, PriorityClass
from reconciler.api.errors import StormrayError
from reconciler.api.pods.shape import shape_of
from stormray.common.manifests import Manifest, read_manifests
from stormray.inventory.dump import read_dump
from stormray.simulate.demand.history import Change, read_history, step_of
from stormray.simulate.workloads import Workload, select, workloads_of
from stormray.topology.tree import gpus_in

Key = tuple[str, str]

# It is in the source, and not in the wheel.
_EXAMPLE = Path(__file__).parents[2] / "manifests/examples/fleet-day"


@dataclass(frozen=True)
class Service:
    """One StormService of the files, and the size of each of its groups."""

    manifest: Manifest
    workload: Workload
    pods: int
    gpus: int


@dataclass(frozen=True)
class Excerpt:
    """What both sides are given. Its times are the history's seconds, counted from where it begins."""

    nodes: list[Node]
    priority_classes: list[PriorityClass]
    # Those that want a group at some time, by namespace and name.
    services: dict[Key, Service]
    # In order of time. Every service has one at 0.
    changes: list[Change]
    step: float
    steps: int

    @property
    def seconds(self) -> float:
        return self.step * self.steps

    @property
    def first_replicas(self) -> dict[Key, int]:
        return {key_of(each): each.replicas for each in self.changes if each.seconds == 0}


@dataclass(frozen=True)
class Source:
    """The three files that `stormray simulate` reads."""

    files: Sequence[str]
    cluster: str
    demand: str


def source_of(files: Sequence[str] | None, cluster: str | None, demand: str | None) -> Source:
    """The given files, or the example's if none is given."""
    if files and cluster and demand:
        if [*files, cluster, demand].count("-") > 1:
            raise StormrayError("only one file can be standard input")
        return Source(files, cluster, demand)
    if files or cluster or demand:
        raise StormrayError("give all of --file, --cluster and --demand, or none for the example")
    if not _EXAMPLE.is_dir():
        raise StormrayError("the example is only in Stormray's source; give --file, --cluster and --demand")
    return Source(
        [str(_EXAMPLE / "services.yaml")], str(_EXAMPLE / "cluster.json"), str(_EXAMPLE / "demand.csv")
    )


def key_of(change: Change) -> Key:
    return change.namespace, change.service


def read_excerpt(source: Source, nodes: int, skip: float, seconds: float, seed: int) -> Excerpt:
    """The cluster's first `nodes`, and their share of the demand in the `seconds` after the first `skip`."""
    manifests, _ = select([each for file in source.files for each in read_manifests(file)])
    workloads = workloads_of(manifests, "default", insist=False)
    cluster, history = read_dump(source.cluster), read_history(source.demand, workloads)
    kept = [node for node in cluster.nodes if gpus_in(node.allocatable)][:nodes]
    if not kept:
        raise StormrayError(f"{source.cluster} has no node with GPUs")
    step, origin = step_of(history), history[0].seconds
    if skip >= (length := history[-1].seconds - origin + step):
        raise StormrayError(f"{source.demand} lasts {length / 3600:g} hours; lower --skip-hours")
    steps = max(int(min(seconds, length - skip) / step), 1)
    services = {
        (each.document.namespace, each.document.name): _service(manifest, each)
        for manifest, each in zip(manifests, workloads, strict=True)
        if each.service
    }
    changes = _between(history, services, origin + skip, steps * step)
    changes = _thinned(changes, _gpus(kept) / _gpus(cluster.nodes), seed)
    if not (wanted := {key_of(each) for each in changes if each.replicas}):
        raise StormrayError("no service wants a group in that part of the history; raise --nodes or --hours")
    return Excerpt(
        nodes=kept,
        priority_classes=[each for each in cluster.catalog if isinstance(each, PriorityClass)],
        services={key: each for key, each in services.items() if key in wanted},
        changes=[each for each in changes if key_of(each) in wanted],
        step=step,
        steps=steps,
    )


def _gpus(nodes: Sequence[Node]) -> int:
    return sum(gpus_in(node.allocatable) for node in nodes)


def _service(manifest: Manifest, workload: Workload) -> Service:
    pods = gpus = 0
    for role in workload.roleset_spec.roles.values():
        pods += (count := role.spec.replicas * role.size)
        gpus += count * gpus_in(shape_of(role.spec.template["spec"]).requests)
    return Service(manifest, workload, pods, gpus)


def _between(
    history: list[Change], services: dict[Key, Service], begin: float, seconds: float
) -> list[Change]:
    first = {key: each.workload.groups for key, each in services.items()}
    first |= {key_of(each): each.replicas for each in history if each.seconds <= begin}
    later = (each._replace(seconds=each.seconds - begin) for each in history)
    return [
        *(Change(0.0, *key, replicas) for key, replicas in sorted(first.items())),
        *(each for each in later if 0 < each.seconds < seconds),
    ]


def _thinned(changes: list[Change], share: float, seed: int) -> list[Change]:
    """Keeps `share` of each service's groups.

    Rounding would remove every service of a few large groups. So each service rounds up from a fraction of
    its own, which is random, and on average the mix of sizes stays what it was.
    """
    thinned, last = [], dict[Key, int]()
    for each in changes:
        key = key_of(each)
        replicas = math.floor(each.replicas * share + Random(f"{seed} {'/'.join(key)}").random())
        if last.get(key) != replicas:
            thinned.append(each._replace(replicas=replicas))
            last[key] = replicas
    return thinned
