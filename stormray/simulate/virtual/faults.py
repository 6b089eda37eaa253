"""What can happen to a simulated cluster. A fault returns its description, or nothing without a target."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from random import Random

from reconciler.api.jsontypes import Json
from reconciler.api.keys import FROZEN
from stormray.simulate.virtual import facts
from stormray.simulate.virtual.api_server import Refused
from stormray.simulate.virtual.cluster import VirtualCluster
from stormray.simulate.virtual.facts import GPU, REQUIRED, label, name_of, namespace_of, node_of
from stormray.simulate.virtual.nodes import UNREACHABLE
from stormray.simulate.virtual.workload import GPU_TAINT, NAMESPACES, RACK, node

Fault = Callable[[VirtualCluster, Random], str]


def taint(cluster: VirtualCluster, random: Random) -> str:
    """Any key: the controller must know none by name."""
    effect = random.choice(("NoSchedule", "NoExecute", "NoExecute"))
    return _taint(cluster, _gpu_node(cluster, random), f"example.com/t{random.randrange(1000)}", effect)


def lose_node(cluster: VirtualCluster, random: Random) -> str:
    return _taint(cluster, _gpu_node(cluster, random), UNREACHABLE, "NoSchedule")


def drain_rack(cluster: VirtualCluster, random: Random) -> str:
    rack = label(_gpu_node(cluster, random), RACK)
    for each in (each for each in cluster.api.list("Node") if label(each, RACK) == rack):
        _taint(cluster, each, "node.kubernetes.io/unschedulable", "NoSchedule")
        for pod in (pod for pod in cluster.api.list("Pod") if node_of(pod) == name_of(each)):
            cluster.api.delete(pod)
    return f"drain rack {rack}"


def shrink_node(cluster: VirtualCluster, random: Random) -> str:
    """A GPU fails, and the kubelet evicts the pods that no longer fit."""
    chosen, api = _gpu_node(cluster, random), cluster.api
    left = random.choice((0, 4, 7))
    api.update(chosen, status={"allocatable": chosen["status"]["allocatable"] | {GPU: left}})
    for pod in (pod for pod in api.list("Pod") if node_of(pod) == name_of(chosen) and facts.is_active(pod)):
        if (left := left - facts.gpus_of(pod["spec"])) < 0 and facts.gpus_of(pod["spec"]):
            _fail(cluster, pod)
    return f"shrink node {name_of(chosen)}"


def replace_node(cluster: VirtualCluster, random: Random) -> str:
    """A node is deleted, and another joins some rack."""
    old, peer = _gpu_node(cluster, random), _gpu_node(cluster, random)
    labels = {key: value for key, value in peer["metadata"]["labels"].items() if "hostname" not in key}
    cluster.api.remove(old)
    new = cluster.apply(node(f"n{cluster.api.version}", labels, 8, GPU_TAINT in old["spec"]["taints"]))
    return f"delete node {name_of(old)}, and add {name_of(new)} to rack {labels[RACK]}"


def mend_nodes(cluster: VirtualCluster, random: Random) -> str:
    mended = []
    for each in cluster.api.list("Node"):
        sound = [taint for taint in each["spec"]["taints"] if taint == GPU_TAINT]
        harmed = (
            sound != each["spec"]["taints"] or each["status"]["allocatable"] != each["status"]["capacity"]
        )
        if harmed and random.random() < 0.6:
            cluster.api.update(
                each, spec={"taints": sound}, status={"allocatable": each["status"]["capacity"]}
            )
            mended.append(name_of(each))
    return f"mend {', '.join(mended)}" if mended else ""


def harm_pod(cluster: VirtualCluster, random: Random) -> str:
    """It is evicted by the API or by its kubelet, flaps, or is preempted by another owner's pod."""
    if not (pods := [pod for pod in cluster.api.list("Pod") if facts.is_ready(pod)]):
        return ""
    pod, verb = random.choice(pods), random.choice(("evict", "fail", "flap", "preempt"))
    if verb == "evict":
        cluster.api.delete(pod)
    elif verb == "fail":
        _fail(cluster, pod)
    elif verb == "flap":
        cluster.kubelets.set_ready(pod, False)
    else:
        cluster.api.remove(pod)
        cluster.occupy(f"foreign-{cluster.api.version}", node_of(pod), facts.gpus_of(pod["spec"]))
    return f"{verb} pod {name_of(pod)} on {node_of(pod)}"


def add_foreign_pod(cluster: VirtualCluster, random: Random) -> str:
    """One that takes what is free on a node, or one that names a node on which it can never fit."""
    api, name = cluster.api, name_of(_gpu_node(cluster, random))
    if (free := facts.free_gpus(api.list("Node"), api.list("Pod"))[name]) > 0 and random.random() < 0.8:
        cluster.occupy(f"foreign-{api.version}", name, gpus := random.randint(1, free))
        return f"another owner takes {gpus} GPUs of {name}"
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}
    api.update(cluster.occupy(f"foreign-{api.version}", "", 9), spec={"affinity": affinity})
    return f"another owner's pod waits for {name} in vain"


def remove_foreign_pods(cluster: VirtualCluster, random: Random) -> str:
    going = [
        pod for pod in cluster.api.list("Pod") if namespace_of(pod) == "others" and random.random() < 0.6
    ]
    for pod in going:
        cluster.api.delete(pod)
    return f"other owners leave {', '.join(map(node_of, going))}" if going else ""


def change_quota(cluster: VirtualCluster, random: Random) -> str:
    namespace, gpus = random.choice(NAMESPACES), random.choice((8, 16, 32, 1000, 1000))
    cluster.set_quota(namespace, gpus)
    return f"the quota of {namespace} becomes {gpus} GPUs"


def edit_service(cluster: VirtualCluster, random: Random) -> str:
    if not (services := cluster.api.list("StormService")):
        return ""
    service, verb = deepcopy(random.choice(services)), random.choice(("scale", "scale", "roll", "resize"))
    role = random.choice(service["spec"]["template"]["spec"]["roles"])
    if verb == "scale":
        service["spec"]["replicas"] = random.randint(0, 3)
    elif verb == "resize":
        role["replicas"] = 3 - role["replicas"]
    else:
        role["template"]["spec"]["containers"][0]["image"] = f"engine:{cluster.api.version}"
    once_the_shard_sees(cluster)
    cluster.apply(service)
    return (
        f"{verb} {name_of(service)}: {service['spec']['replicas']} groups, {role['replicas']} {role['name']}"
    )


def toggle_freeze(cluster: VirtualCluster, random: Random) -> str:
    services = cluster.api.list("StormService")
    if not (chosen := [each for each in services if label(each, FROZEN)] or services):
        return ""
    service = random.choice(chosen)
    once_the_shard_sees(cluster)
    cluster.api.update(service, metadata={"labels": {} if label(service, FROZEN) else {FROZEN: "true"}})
    return f"{'unfreeze' if label(service, FROZEN) else 'freeze'} {name_of(service)}"


def restart(cluster: VirtualCluster, random: Random) -> str:
    parts = random.choice((["shard"], ["placement"], ["shard", "placement"]))
    if "shard" in parts:
        cluster.controller.restart_shard()
    if "placement" in parts:
        cluster.controller.restart_placement()
    return f"restart {' and '.join(parts)}"


def stall_watch(cluster: VirtualCluster, random: Random) -> str:
    """One at a time. With both stalled, nobody could know that a group has begun to serve."""
    stalled, now = cluster.controller.stalled_until, cluster.api.now
    if max(stalled.values()) > now - 2:
        return ""
    part, seconds = random.choice(sorted(stalled)), random.randint(2, 35)
    stalled[part] = now + seconds
    return f"the watch of {part} stalls for {seconds} s"


def slow_scheduler(cluster: VirtualCluster, random: Random) -> str:
    cluster.scheduler.slow_until = cluster.api.now + (seconds := random.randint(10, 90))
    return f"the scheduler binds one pod a second for {seconds} s"


def refuse_pods(cluster: VirtualCluster, random: Random) -> str:
    cluster.api.refuses_until = cluster.api.now + (seconds := random.randint(5, 120))
    return f"a webhook refuses all pods for {seconds} s"


def once_the_shard_sees(cluster: VirtualCluster) -> None:
    """The checks hold the controller to the spec in force, which a shard with a stalled watch cannot know."""
    stalled = cluster.controller.stalled_until
    stalled["shard"] = min(stalled["shard"], cluster.api.now)


def _gpu_node(cluster: VirtualCluster, random: Random) -> Json:
    return random.choice([each for each in cluster.api.list("Node") if label(each, RACK)])


def _taint(cluster: VirtualCluster, chosen: Json, key: str, effect: str) -> str:
    others = [each for each in chosen["spec"]["taints"] if each["key"] != key]
    cluster.set_taints(name_of(chosen), [*others, {"key": key, "effect": effect}])
    return f"taint {name_of(chosen)} {key}:{effect}"


def _fail(cluster: VirtualCluster, pod: Json) -> None:
    with suppress(Refused):
        cluster.api.update(pod, status={"phase": "Failed", "conditions": []})


# With how often each is chosen. Mending keeps pace with harm, so that a cluster stays about full.
FAULTS: dict[Fault, int] = {
    taint: 3,
    lose_node: 2,
    drain_rack: 1,
    shrink_node: 2,
    replace_node: 1,
    mend_nodes: 7,
    harm_pod: 5,
    add_foreign_pod: 2,
    remove_foreign_pods: 3,
    change_quota: 2,
    edit_service: 5,
    toggle_freeze: 1,
    restart: 3,
    stall_watch: 2,
    slow_scheduler: 1,
    refuse_pods: 1,
}
