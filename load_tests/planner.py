"""The planner benchmark: the placement engine alone, with no Kubernetes and no Ray."""

import gc
import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

from msgspec import json, msgpack
from msgspec.structs import replace

from load_tests.harness.workload import claim_template, claiming
from load_tests.mixed_fleet import GPUS_ON_NODE, NODES_IN_RACK, FittedGroup, mixed_fleet
from load_tests.results import OURS, THROUGHPUT, Figure, Packing, Run
from reconciler.api import keys
from reconciler.api.cluster_views import ClusterPod, ClusterView, Extras, Node
from reconciler.api.device_views import (
    ResourceClaim,
    decode_claim_template,
    decode_device_class,
    decode_slice,
)
from reconciler.api.placement import Colocation, Decision, GroupRequest, PendingPod, RoleDemand, Spread
from reconciler.api.pods.requests import amounts
from reconciler.api.pods.shape import shape_of
from reconciler.api.pods.spec import Quantities
from reconciler.api.shared_labels import shared_labels
from reconciler.placement.engine import Engine
from stormray.sandbox.dra import device_classes, slices_of
from stormray.sandbox.topology import GPU, GPU_DRIVER, RACK, SimNode

ZONES = 3
# The engine's clock advances as if pods came at this rate, so that its requeue times come due.
PODS_PER_SECOND = 200


@dataclass(frozen=True)
class PlannerWorkload:
    """The nodes and the requests of one case of the benchmark."""

    racks: int
    seed: int
    # "none", or what prefers to spread by zone within a service: "groups" or "pods".
    spread: str
    # Without spread, each group is a service of its own.
    groups_in_service: int
    # Whether the GPUs are in ResourceSlices, and pods claim them from templates that have a selector.
    dra: bool = False

    def requests(self) -> list[GroupRequest]:
        return [
            self._request(number, group) for number, group in enumerate(mixed_fleet(self.racks, self.seed))
        ]

    def nodes(self) -> Iterator[Node]:
        allocatable = amounts(self._gpus(GPUS_ON_NODE) | {"cpu": 128, "memory": "1Ti", "pods": 110})
        for number in range(self.racks * NODES_IN_RACK):
            name, rack = f"node-{number}", number // NODES_IN_RACK
            labels = {keys.HOSTNAME: name, RACK: f"rack-{rack}", keys.ZONE: f"zone-{rack % ZONES}"}
            yield Node("", name, name, "1", labels, (), allocatable)

    def devices(self) -> Iterator[ClusterView]:
        """DRA's objects, other than claims. Every device has a UUID of its own."""
        if self.dra:
            yield from (decode_device_class(json.encode(each)) for each in device_classes())
            for gpus in range(1, GPUS_ON_NODE + 1):
                yield decode_claim_template(json.encode(claim_template("load", gpus)))
            for node in self.nodes():
                slices = slices_of(SimNode(node.name, dra_gpus=GPUS_ON_NODE))
                yield from (decode_slice(json.encode(each)) for each in slices)

    def _gpus(self, count: int) -> Quantities:
        return {} if self.dra else {GPU: count}

    def _request(self, number: int, group: FittedGroup) -> GroupRequest:
        name = f"group-{number}"
        service = name if self.spread == "none" else f"service-{number // self.groups_in_service}"
        roles, wanted = {}, []
        for role in group.shape:
            limits = self._gpus(role.gpus) | {"cpu": 4 * role.gpus, "memory": f"{32 * role.gpus}Gi"}
            constraint = {
                "topologyKey": keys.ZONE,
                "maxSkew": 1,
                "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": {"matchLabels": {keys.SERVICE_NAME: service, keys.ROLE_NAME: role.name}},
            }
            constraints = [constraint] if self.spread == "pods" else []
            shape = shape_of(
                {"containers": [{"resources": {"limits": limits}}], "topologySpreadConstraints": constraints}
                | (claiming(role.gpus) if self.dra else {})
            )
            labels = {keys.SERVICE_NAME: service, keys.ROLESET_NAME: name, keys.ROLE_NAME: role.name}
            roles[role.name] = RoleDemand(role.replicas * role.group_size, shape, labels)
            for index in range(role.replicas):
                replica = f"{name}-{role.name}-{index}"
                wanted += [
                    PendingPod(f"{replica}-{n}", role.name, shape, labels, replica)
                    for n in range(role.group_size)
                ]
        policy = Colocation("RoleSet", RACK, required=True)
        zones = (Spread(keys.ZONE),) if self.spread == "groups" else ()
        return GroupRequest(
            name, "load", name, service, policy, "Auto", True, roles, tuple(wanted), spread=zones
        )


@dataclass
class _Fill:
    groups: int = 0
    pods: int = 0
    # The CPU time of each call that placed groups, and of all that followed from them.
    calls: list[float] = field(default_factory=list)
    afterwards: float = 0.0
    # By node, how many of its devices claims hold.
    allocated: Counter[str] = field(default_factory=Counter)


def measure(workload: PlannerWorkload, requests: Sequence[GroupRequest], batch: int, repeat: int) -> Run:
    """Fills the empty cluster twice: with `batch` groups to a call, and with one."""
    together, singly = _fill(workload, requests, batch), _fill(workload, requests, 1)
    calls = sorted(singly.calls)
    figures = {
        THROUGHPUT: Figure(together.pods / sum(together.calls), "pods/s", "higher"),
        "pods_per_second_singly": Figure(singly.pods / sum(calls), "pods/s", "higher"),
        "pods_per_second_to_ready": Figure(
            together.pods / (sum(together.calls) + together.afterwards), "pods/s", "higher"
        ),
        "one_group_median": Figure(1000 * statistics.median(calls), "ms", "lower", noise=0.05),
        "one_group_p99": Figure(1000 * calls[int(0.99 * len(calls))], "ms", "lower", noise=0.5),
        "groups_placed_singly": Figure(100 * singly.groups / len(requests), "%", "higher"),
    }
    sizes = {
        "nodes": workload.racks * NODES_IN_RACK,
        "services": len({each.service for each in requests}),
        "groups": len(requests),
        "pods": sum(len(each.wanted) for each in requests),
        "batch": batch,
    }
    scenario = "planner" if workload.spread == "none" else f"planner-spread-{workload.spread}"
    return Run(
        scenario=scenario + "-dra" * workload.dra,
        contender=OURS,
        repeat=repeat,
        seed=workload.seed,
        sizes=sizes,
        finished=True,
        figures=figures,
        packing=Packing(whole=singly.groups, unplaced=len(requests) - singly.groups),
    )


def _fill(workload: PlannerWorkload, requests: Sequence[GroupRequest], batch: int) -> _Fill:
    # The collector stays on, but is not charged for going through the benchmark's own objects.
    gc.collect()
    gc.freeze()
    try:
        engine, done = Engine(), _Fill()
        # As on any server that has DRA, whether or not it has devices.
        engine.observe_device_api(True)
        for view in (*workload.nodes(), *workload.devices()):
            engine.observe(None, view, 0)
        engine.tick(0)
        for start in range(0, len(requests), batch):
            asked, now = _as_sent(requests[start : start + batch]), done.pods / PODS_PER_SECOND
            began = time.process_time()
            decisions = engine.decide(asked, now)
            done.calls.append(time.process_time() - began)
            placed = [each for each in asked if _is_pinned(decisions[each.uid])]
            done.groups += len(placed)
            done.pods += sum(len(each.wanted) for each in placed)
            done.afterwards += _run_pods(engine, placed, decisions, now, done.allocated)
        return done
    finally:
        gc.unfreeze()


def _is_pinned(decision: Decision) -> bool:
    return {each.kind for each in decision.pins.values()} == {"Node"}


def _run_pods(
    engine: Engine,
    placed: list[GroupRequest],
    decisions: dict[str, Decision],
    now: float,
    allocated: Counter[str],
) -> float:
    """The CPU time for seeing the pods created, allocated, bound and Ready, and their groups ask again."""
    created = [
        ClusterPod(
            request.namespace,
            pod.name,
            pod.name,
            "1",
            labels=shared_labels(pod.labels),
            requests=pod.shape.requests,
            node="",
            ready=False,
            pin="Node",
            planned_node=decisions[request.uid].pins[pod.name].node,
            extras=_extras(pod.shape.claim_templates),
        )
        for request in placed
        for pod in request.wanted
    ]
    bound = [replace(pod, version="2", node=pod.planned_node) for pod in created]
    ready = [replace(pod, version="3", ready=True) for pod in bound]
    settled = _as_sent([replace(each, wanted=(), has_been_ready=True) for each in placed])
    claims = [_claim(pod, allocated) for pod in created if pod.extras.resource_claims]
    steps: list[tuple[Sequence[ClusterView | None], Sequence[ClusterView]]] = [
        ([None] * len(created), created),
        *([([None] * len(claims), claims)] if claims else []),
        (created, bound),
        (bound, ready),
    ]
    began = time.process_time()
    for before, after in steps:
        for old, new in zip(before, after, strict=True):
            engine.observe(old, new, now)
        engine.tick(now)
    engine.decide(settled, now)
    return time.process_time() - began


@cache
def _extras(templates: tuple[str, ...]) -> Extras:
    return Extras(resource_claims=templates)


def _claim(pod: ClusterPod, allocated: Counter[str]) -> ResourceClaim:
    """The pod's claim, with the next free devices of its node."""
    node, count = pod.planned_node, int(pod.extras.resource_claims[0].rpartition("-")[2])
    devices = tuple((GPU_DRIVER, node, f"gpu-{allocated[node] + number}") for number in range(count))
    allocated[node] += count
    return ResourceClaim(pod.namespace, f"{pod.name}-gpus", pod.uid, "1", devices, pod.name, pod.uid)


def _as_sent(requests: Sequence[GroupRequest]) -> list[GroupRequest]:
    """As they come from a shard, sharing no object."""
    return msgpack.decode(msgpack.encode(requests), type=list[GroupRequest])
