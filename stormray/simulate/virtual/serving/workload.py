"""Turning the fields for serving traffic on in a fleet, and the faults that bear on them."""

from copy import deepcopy
from random import Random

from reconciler.api.jsontypes import Json
from reconciler.api.keys import DRAINED, DRAINING
from stormray.simulate.virtual import facts, faults
from stormray.simulate.virtual.cluster import VirtualCluster
from stormray.simulate.virtual.facts import annotation, label, name_of, namespace_of
from stormray.simulate.virtual.faults import Fault

# The longer ones outlast `--repair-after`, and the time for which capacity is kept.
_TIMEOUTS = (0, 5, 20, 45, 90)


def turn_on(cluster: VirtualCluster, random: Random) -> None:
    for owner in (*cluster.api.list("StormService"), *cluster.api.list("RoleSet")):
        if not owner["metadata"].get("ownerReferences"):
            owner, is_service = deepcopy(owner), owner["kind"] == "StormService"
            _with_fields(
                owner["spec"]["template"]["spec"] if is_service else owner["spec"], is_service, random
            )
            cluster.apply(owner)
    cluster.run(1)


def _with_fields(group: Json, is_service: bool, random: Random) -> None:
    early = random.random() < 0.3
    for role in group["roles"]:
        role["drain"] = {"timeoutSeconds": random.choice(_TIMEOUTS)}
        if random.random() < 0.3:
            role["updateStrategy"] = {"replacementScheduling": {"historicalNode": {"mode": "Preferred"}}}
        group.setdefault("roleOptions", {}).setdefault(role["name"], {}).update(
            scaler=is_service and random.random() < 0.5,
            podReplacementPolicy="TerminationStarted" if early else "TerminationComplete",
            onContainerRestart=random.choice(("Ignore", "RecreateReplica", "RecreateGroup")),
        )


def scale_role(cluster: VirtualCluster, random: Random) -> str:
    """Every RoleSet keeps a replica, as under an autoscaler with a sound minimum."""
    if not (scalers := cluster.api.list("RoleScaler")):
        return ""
    scaler = random.choice(scalers)
    groups = int(annotation(scaler, "stormray.dev/rolesets"))
    faults.once_the_shard_sees(cluster)
    cluster.api.update(scaler, spec={"replicas": (count := random.randint(groups, 2 * groups))})
    return f"scale {name_of(scaler)} to {count}"


def toggle_scaler(cluster: VirtualCluster, random: Random) -> str:
    if not (services := cluster.api.list("StormService")):
        return ""
    service = deepcopy(random.choice(services))
    role, options = random.choice(sorted(service["spec"]["template"]["spec"]["roleOptions"].items()))
    options["scaler"] = not options["scaler"]
    faults.once_the_shard_sees(cluster)
    cluster.apply(service)
    return f"turn the scaler of {name_of(service)}'s {role} {'on' if options['scaler'] else 'off'}"


def scale_in_and_back(cluster: VirtualCluster, random: Random) -> str:
    if not (services := [each for each in cluster.api.list("StormService") if each["spec"]["replicas"]]):
        return ""
    service, seconds = random.choice(services), random.randint(1, 15)
    faults.once_the_shard_sees(cluster)
    cluster.api.update(service, spec={"replicas": service["spec"]["replicas"] - 1})
    cluster.run(seconds)
    cluster.api.update(service, spec={"replicas": service["spec"]["replicas"]})
    return f"scale {name_of(service)} in by one, and back after {seconds} s"


def restart_container(cluster: VirtualCluster, random: Random) -> str:
    if not (
        pods := [pod for pod in cluster.api.list("Pod") if facts.is_ready(pod) and label(pod, "role-name")]
    ):
        return ""
    pod = random.choice(pods)
    ended = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
    report = {"name": "main", "restartCount": facts.restarts_of(pod) + 1, "lastState": ended}
    cluster.kubelets.set_ready(cluster.api.update(pod, status={"containerStatuses": [report]}), False)
    return f"a container of {namespace_of(pod)}/{name_of(pod)} restarts"


def report_drained(cluster: VirtualCluster, random: Random) -> str:
    pods = [pod for pod in cluster.api.list("Pod") if annotation(pod, DRAINING) and random.random() < 0.7]
    for pod in pods:
        cluster.api.update(pod, metadata={"annotations": pod["metadata"]["annotations"] | {DRAINED: "true"}})
    return f"{', '.join(map(name_of, pods))} have drained" if pods else ""


FAULTS: dict[Fault, int] = {
    scale_role: 6,
    toggle_scaler: 1,
    scale_in_and_back: 3,
    restart_container: 5,
    report_drained: 2,
}
