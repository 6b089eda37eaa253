"""Where pods are, in the sandbox's topology."""

from collections import Counter, defaultdict

from reconciler.api import keys
from reconciler.kube.resources import PODS
from stormray.sandbox import GPU, RACK, SimNode
from tests.support.manifests import pod_template
from tests.support.shared_controller import seen_by_placement
from tests.support.space import is_ready, label, name_of

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def node(name, gpus=8, rack="r1", **labels):
    return SimNode(name, {RACK: rack, **labels}, {GPU: gpus})


def node_of(pod):
    return pod["spec"].get("nodeName")


def pin_of(pod):
    return pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED, {}).get("nodeSelectorTerms")


def domains(space, pods, key, by=keys.ROLESET_NAME):
    labels = {each.name: each.labels for each in space.sandbox.nodes}
    found = defaultdict(set)
    for pod in pods:
        found[label(pod, by)].add(labels[node_of(pod)][key])
    return found


async def squat(space, name, on, gpus):
    await space.create(PODS, {"metadata": {"name": name}} | pod_template(gpus=gpus, nodeName=on))
    await space.until(PODS, lambda pods: any(name_of(pod) == name and is_ready(pod) for pod in pods))
    await seen_by_placement(space.sandbox, PODS)


def count_by_domain(space, pods, key):
    """How many of the pods are in each domain."""
    labels = {each.name: each.labels for each in space.sandbox.nodes}
    return Counter(labels[node_of(pod)][key] for pod in pods)
