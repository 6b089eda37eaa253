"""Full and fragmented fleets, and the faults that call for moves and preemptions or interrupt them."""

from copy import deepcopy
from random import Random

from reconciler.api.jsontypes import Json
from reconciler.api.keys import API_VERSION, DELETION_COST, FINALIZERS, MOVE_REQUESTED, ZONE
from stormray.simulate.virtual import facts, faults
from stormray.simulate.virtual.cluster import VirtualCluster
from stormray.simulate.virtual.facts import GPU, label, name_of
from stormray.simulate.virtual.faults import Fault
from stormray.simulate.virtual.workload import NAMESPACES, RACK, node

_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
_PRIORITIES = {"batch": -10, "standard": 0, "urgent": 1000}


def populate(cluster: VirtualCluster, random: Random) -> None:
    """Small services that fill most of the racks, and large ones that start at no replicas."""
    if random.random() < 0.2:
        cluster.kubelets.start_seconds, cluster.kubelets.stop_seconds = (15, 40), (10, 28)
    cluster.controller.max_moves = random.choice((None, 2, 4))
    cluster.controller.restart_placement()
    for name, value in _PRIORITIES.items():
        cluster.apply({"kind": "PriorityClass", "metadata": {"name": name}, "value": value})
    for rack in range(random.randint(3, 5)):
        for number in range(random.randint(2, 3)):
            cluster.apply(node(f"r{rack}n{number}", {RACK: f"r{rack}", ZONE: f"z{rack % 2}"}, 8, False))
    for number in range(random.randint(3, 4)):
        small = _group(
            random, random.choice(((1, 4), (2, 2), (1, 2), (1, 8), (3, 2), (1, 3))), ("batch", "standard")
        )
        spec = {"replicas": random.randint(3, 6), "movable": random.random() < 0.8 or None}
        cluster.apply(_service(f"small{number}", small, spec, random), random.choice(NAMESPACES))
    if random.random() < 0.3:
        metadata = {"name": "solo", "finalizers": [FINALIZERS["RoleSet"]]}
        solo = {"kind": "RoleSet", "metadata": metadata, "spec": _group(random, (2, 2), ("batch",))}
        cluster.apply({"apiVersion": API_VERSION} | solo, random.choice(NAMESPACES))
    for number in range(2):
        large = _group(random, random.choice(((2, 8), (2, 8), (3, 4), (3, 8))), ("standard", "urgent"))
        cluster.apply(_service(f"large{number}", large, {"replicas": 0}, random), random.choice(NAMESPACES))
    cluster.settle()
    for _ in range(3):
        scatter(cluster, random)
    cluster.settle()


def _group(random: Random, size: tuple[int, int], priorities: tuple[str, ...]) -> Json:
    pods, gpus = size
    main = {"name": "main", "image": "engine:1", "resources": {"limits": {GPU: gpus}}}
    template = {"spec": {"containers": [main], "priorityClassName": random.choice(priorities)}}
    forms: list[Json] = [{"replicas": pods}, {"replicas": pods, "stateful": True}]
    forms += [{"replicas": 1, "podGroupSize": pods}] * (pods > 1)
    policies: list[Json] = [
        {},
        {},
        {"preemptionPolicy": "Never"},
        {"preemptionPolicy": "PreemptLowerPriority"},
    ]
    return {
        "roles": [{"name": "engine", "template": template} | random.choice(forms)],
        "topologyPolicy": {"scope": "RoleSet", "key": RACK, "mode": "Required"},
        "whenUnplaceable": random.choice(("Hold", "Delegate")),
    } | random.choice(policies)


def _service(name: str, group: Json, fields: Json, random: Random) -> Json:
    spec = {
        "updateStrategy": random.choice(({"maxUnavailable": 1}, {"maxSurge": 1})),
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": group},
    } | {key: value for key, value in fields.items() if value is not None}
    return {"apiVersion": API_VERSION, "kind": "StormService", "metadata": {"name": name}, "spec": spec}


def scale(cluster: VirtualCluster, random: Random) -> str:
    services = cluster.api.list("StormService")
    service = random.choice(services + [each for each in services if name_of(each).startswith("large")])
    replicas = random.randint(0, 2) if name_of(service).startswith("large") else random.randint(1, 6)
    faults.once_the_shard_sees(cluster)
    cluster.api.update(service, spec={"replicas": replicas})
    return f"scale {name_of(service)} to {replicas}"


def scatter(cluster: VirtualCluster, random: Random) -> str:
    """Halves a small service by deletion costs that are drawn at random, which leaves gaps everywhere."""
    service = random.choice([each for each in cluster.api.list("StormService") if "small" in name_of(each)])
    for roleset in cluster.api.list("RoleSet"):
        if label(roleset, "storm-service-name") == name_of(service):
            annotations = roleset["metadata"]["annotations"] | {DELETION_COST: str(random.randrange(100))}
            cluster.api.update(roleset, metadata={"annotations": annotations})
    faults.once_the_shard_sees(cluster)
    cluster.api.update(service, spec={"replicas": (service["spec"]["replicas"] + 1) // 2})
    return f"halve {name_of(service)}"


def roll(cluster: VirtualCluster, random: Random) -> str:
    service = deepcopy(random.choice(cluster.api.list("StormService")))
    pod = service["spec"]["template"]["spec"]["roles"][0]["template"]["spec"]
    pod["containers"][0]["image"] = f"engine:{cluster.api.version}"
    faults.once_the_shard_sees(cluster)
    cluster.apply(service)
    return f"roll {name_of(service)}"


def toggle_pause(cluster: VirtualCluster, random: Random) -> str:
    services = cluster.api.list("StormService")
    service = random.choice([each for each in services if each["spec"].get("paused")] or services)
    faults.once_the_shard_sees(cluster)
    cluster.api.update(service, spec={"paused": (paused := not service["spec"].get("paused"))})
    return f"{'pause' if paused else 'resume'} {name_of(service)}"


def toggle_cordon(cluster: VirtualCluster, random: Random) -> str:
    nodes = cluster.api.list("Node")
    cordoned = [each for each in nodes if each["spec"]["taints"]]
    chosen = random.choice(cordoned if cordoned and random.random() < 0.7 else nodes)
    cluster.set_taints(name_of(chosen), [] if chosen in cordoned else [_CORDON])
    return f"{'uncordon' if chosen in cordoned else 'cordon'} {name_of(chosen)}"


def request_move(cluster: VirtualCluster, random: Random) -> str:
    if not (owned := [each for each in cluster.api.list("RoleSet") if label(each, "storm-service-name")]):
        return ""
    roleset = random.choice(owned)
    annotations = roleset["metadata"]["annotations"] | {MOVE_REQUESTED: "true"}
    cluster.api.update(roleset, metadata={"annotations": annotations})
    return f"ask to move {name_of(roleset)}"


def add_batch_pod(cluster: VirtualCluster, random: Random) -> str:
    api = cluster.api
    free = {name: n for name, n in facts.free_gpus(api.list("Node"), api.list("Pod")).items() if n > 0}
    if not free:
        return ""
    name = random.choice(sorted(free))
    cluster.occupy(f"foreign-{api.version}", name, gpus := random.randint(1, min(free[name], 4)))
    return f"another owner takes {gpus} GPUs of {name}"


def crash_soon(cluster: VirtualCluster, random: Random) -> str:
    parts, writes = random.choice((("shard",), ("placement",), ("shard", "placement"))), random.randint(1, 25)
    cluster.controller.crashes.append((writes, parts))
    return f"{' and '.join(parts)} will crash {writes} writes later"


# These leave the cluster as it is, so they excuse no move or preemption that comes to nothing.
INTERRUPTIONS: dict[Fault, int] = {crash_soon: 8, faults.restart: 3, faults.stall_watch: 1}

FAULTS: dict[Fault, int] = INTERRUPTIONS | {
    scale: 14,
    scatter: 3,
    roll: 2,
    toggle_pause: 1,
    toggle_cordon: 3,
    request_move: 1,
    add_batch_pod: 1,
    faults.remove_foreign_pods: 1,
    faults.toggle_freeze: 1,
    faults.harm_pod: 1,
}
