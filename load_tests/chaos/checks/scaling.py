"""What an autoscaler relies on: one labelled pod in each group, and a RoleScaler's count."""

from collections.abc import Iterator

from load_tests.chaos.checks.cluster import AIBRIX, ObservedCluster, ObservedObject
from load_tests.chaos.workload import ChaosService
from stormray.sandbox import GPU

_SCALE_TARGET = "stormray.dev/scale-target"


def mislabelled(cluster: ObservedCluster) -> Iterator[str]:
    """A group that lacks pods may have no label, or have it in another role."""
    for group in cluster.all("RoleSet"):
        if group.terminating or (service := cluster.owner(group)) is None:
            continue
        pods = [pod for pod in cluster.pods(group) if not pod.terminating]
        labelled = [pod for pod in pods if pod.label(_SCALE_TARGET) == "true"]
        role = service.spec.get("scaleTargetRole") or _default_role(group)
        whole = group.ready and any(pod.role == role for pod in pods)
        if len(labelled) > 1 or (whole and not labelled):
            yield f"{group} has {len(labelled)} pods with the label {_SCALE_TARGET}"
        elif whole and (labelled[0].role != role or int(labelled[0].label(AIBRIX + "pod-group-index") or 0)):
            yield f"{labelled[0]} has the label {_SCALE_TARGET}, and leads no replica of role {role}"


def miscounted(cluster: ObservedCluster, asked: ChaosService) -> Iterator[str]:
    if not asked.scaler:
        return
    scaler = next((each for each in cluster.all("RoleScaler") if each.name == asked.scaler_name), None)
    if scaler is None or (service := cluster.owner(scaler)) is None:
        yield f"{asked.name} has no RoleScaler {asked.scaler_name}"
        return
    groups = [each for each in cluster.children(service) if not each.terminating]
    counts = [
        role["replicas"] for each in groups for role in each.spec["roles"] if role["name"] == asked.scaler
    ]
    total = scaler.spec["replicas"]
    if asked.scaled_to not in (None, total):
        yield f"{scaler} was scaled to {asked.scaled_to}, and says {total}"
    if sum(counts) != total:
        yield f"{scaler} wants {total}, and its RoleSets have {counts}"
    elif counts and max(counts) - min(counts) > 1:
        yield f"{scaler} is shared unevenly, as {counts}"
    if (reported := scaler.status.get("replicas")) != total:
        yield f"{scaler} wants {total}, and reports {reported}"


def _default_role(group: ObservedObject) -> str:
    roles = group.spec["roles"]
    with_gpus = (
        role
        for role in roles
        for container in role["template"]["spec"]["containers"]
        if GPU in container.get("resources", {}).get("limits", ())
    )
    return str(next(with_gpus, roles[0])["name"])
