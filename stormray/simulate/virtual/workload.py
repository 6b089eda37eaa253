"""A seed's nodes and services. Together the services ask for about as much as the nodes have, or more."""

from random import Random

from reconciler.api.jsontypes import Json
from reconciler.api.keys import API_VERSION, FINALIZERS, HOSTNAME, ZONE
from stormray.simulate.virtual.cluster import VirtualCluster
from stormray.simulate.virtual.facts import GPU

RACK = "example.com/rack"
NAMESPACES = ("team-a", "team-b")
GPU_TAINT = {"key": GPU, "effect": "NoSchedule"}


def node(name: str, labels: dict[str, str], gpus: int, tainted: bool) -> Json:
    resources = {GPU: gpus, "cpu": 1000, "pods": 110}
    return {
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOSTNAME: name, **labels}},
        "spec": {"taints": [GPU_TAINT] if tainted else []},
        "status": {"capacity": resources, "allocatable": resources},
    }


def tolerating_gpus(spec: Json) -> Json:
    """What the admission plugin ExtendedResourceToleration does."""
    toleration = {"key": GPU, "operator": "Exists", "effect": "NoSchedule"}
    named = any(GPU in each.get("resources", {}).get("limits", ()) for each in spec["containers"])
    return spec | {"tolerations": [toleration]} if named else spec


def populate(cluster: VirtualCluster, random: Random) -> None:
    if tainted := random.random() < 0.3:
        cluster.api.mutate = tolerating_gpus
    if random.random() < 0.2:
        cluster.kubelets.start_seconds, cluster.kubelets.stop_seconds = (15, 40), (10, 28)
    cluster.apply({"kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 1000})
    cluster.apply(node("cpu", {"pool": "cpu"}, 0, tainted=False))
    for rack in range(random.randint(3, 5)):
        for number in range(random.randint(2, 3)):
            cluster.apply(node(f"r{rack}n{number}", {RACK: f"r{rack}", ZONE: f"z{rack % 2}"}, 8, tainted))
    for number in range(random.randint(2, 5)):
        cluster.apply(_owner(f"s{number}", _group(random, tainted), random), random.choice(NAMESPACES))


def _owner(name: str, group: Json, random: Random) -> Json:
    """A StormService, or now and then a standalone RoleSet."""
    metadata: Json = {"name": name}
    if random.random() < 0.12:
        metadata = metadata | {"finalizers": [FINALIZERS["RoleSet"]]}
        return {"apiVersion": API_VERSION, "kind": "RoleSet", "metadata": metadata, "spec": group}
    strategies = ({"maxUnavailable": 1}, {"maxSurge": 1}, {"type": "InPlaceUpdate"})
    spec = {
        "replicas": random.randint(1, 3),
        "updateStrategy": random.choice(strategies),
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": group},
    }
    return {"apiVersion": API_VERSION, "kind": "StormService", "metadata": metadata, "spec": spec}


def _group(random: Random, tainted: bool) -> Json:
    priority = {"priorityClassName": "urgent"} if random.random() < 0.2 else {}
    forms: list[Json] = [{}, {"stateful": True}, {"podGroupSize": 2}]
    roles: list[Json] = [
        _role(name, random.choice((1, 2, 4, 4, 8)), priority)
        | {"replicas": random.randint(1, 2)}
        | random.choice(forms)
        for name in ("prefill", "decode")[: random.randint(1, 2)]
    ]
    options: Json = {}
    if random.random() < 0.4:
        apart = tainted or random.random() < 0.4
        roles.append(_role("router", 0, priority | ({"nodeSelector": {"pool": "cpu"}} if apart else {})))
        options["router"] = {"colocate": not apart}
        if random.random() < 0.3:
            options["prefill"] = {"startsAfter": ["router"]}
    group: Json = {
        "roles": roles,
        "roleOptions": options,
        "whenUnplaceable": random.choice(("Hold", "Delegate")),
    }
    by_rack = {"scope": "RoleSet", "key": RACK, "mode": "Required"}
    placements: list[Json] = [
        *[{"topologyPolicy": by_rack}] * 6,
        {"topologyPolicy": by_rack | {"mode": "Preferred"}},
        {"topologyPolicy": by_rack | {"scope": "StormService", "key": ZONE}},
        {"topologyPolicy": by_rack | {"scope": "Role", "key": ZONE}},
        {"topologyPolicy": by_rack, "spreadPolicy": [{"key": ZONE, "mode": "Required"}]},
        {"topologyPolicy": by_rack | {"key": ZONE}},
        {"whenUnplaceable": "Hold"},
    ]
    group |= random.choice(placements)
    if group.get("topologyPolicy") == by_rack | {"key": ZONE}:
        for role in (role for role in roles if "podGroupSize" in role):
            options.setdefault(role["name"], {})["topologyPolicy"] = {"key": RACK, "mode": "Required"}
    return group


def _role(name: str, gpus: int, fields: Json) -> Json:
    main = {"name": "main", "image": "engine:1", "resources": {"limits": {GPU: gpus} if gpus else {}}}
    return {"name": name, "replicas": 1, "template": {"spec": {"containers": [main], **fields}}}
