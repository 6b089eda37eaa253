"""What applying a workload asks for, given the pods that it already has.

Only pods are read, because a dump holds nothing else. Those that are bound and run the file's template stay
where they are. The others free their capacity, as they would by the end of a rollout.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, islice

from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.cluster_views import ClusterPod
from reconciler.api.placement import GroupRequest
from reconciler.plan.roleset.placement_request import first_request
from reconciler.plan.roleset.snapshot import Snapshot
from reconciler.render import names
from reconciler.render.scaler import first_share
from reconciler.render.specs import read_roleset
from reconciler.runtime.config import Config
from stormray.inventory.snapshot import ClusterSnapshot
from stormray.simulate.workloads import Workload

_NOTHING = Snapshot((), (), {})


@dataclass
class WorkloadChange:
    """A workload's placement requests, with the existing pods that it keeps and those that it removes."""

    requests: list[GroupRequest] = field(default_factory=list)
    kept: list[ClusterPod] = field(default_factory=list)
    removed: list[ClusterPod] = field(default_factory=list)
    # What must fit while the outdated pods still run, because the budget lets none of them go first.
    surge: list[GroupRequest] = field(default_factory=list)
    # Its pods on nodes that the cluster does not have.
    lost: list[ClusterPod] = field(default_factory=list)
    # Those of `requests` whose groups had such pods.
    damaged: list[GroupRequest] = field(default_factory=list)


def change_of(workload: Workload, cluster: ClusterSnapshot, config: Config) -> WorkloadChange:
    nodes, present = {"", *(node.name for node in cluster.nodes)}, _groups_of(workload, cluster.pods)
    lost = [pod for held in present.values() for pod in held if pod.node not in nodes]
    present = {name: [pod for pod in held if pod.node in nodes] for name, held in present.items()}
    scaled = _scaled_counts(workload, _groups_of(workload, cluster.pods))
    admissions = cluster.admissions.get(workload.document.namespace, {})

    def whole(name: str, index: int) -> GroupRequest:
        counts = {
            role: held.get(name, min(held.values(), default=first_share(workload.roleset_spec.roles[role])))
            for role, held in scaled.items()
        }
        roleset = workload.roleset(name, index, counts)
        spec = read_roleset(roleset.spec) if counts else workload.roleset_spec
        return first_request(roleset, spec, config.defaults, _NOTHING, admissions)

    current = {name: same for name, held in present.items() if (same := _current(workload, held))}
    # A group that has lost all its pods is still the same group.
    current = {
        pod.labels[keys.ROLESET_NAME]: []
        for pod in lost
        if not present[pod.labels[keys.ROLESET_NAME]]
        and not pod.terminating
        and runs_template(workload, [pod])
    } | current
    # A scale-in takes the least healthy groups.
    order = sorted(current, key=lambda name: (-sum(pod.ready for pod in current[name]), name))
    group_names = sorted(order[: workload.groups])
    width = len(str(workload.groups))
    fresh = (names.fit(workload.document.name, f"new-{number:0{width}}") for number in count(1))
    group_names += islice(fresh, workload.groups - len(group_names))

    change = WorkloadChange(lost=[pod for pod in lost if not (pod.terminating or pod.finished)])
    for index, name in enumerate(group_names):
        request, kept = without_existing(whole(name, index), current.get(name, []))
        change.requests.append(request)
        change.kept += kept
    short = {pod.labels[keys.ROLESET_NAME] for pod in change.lost}
    change.damaged = [each for each in change.requests if each.name in short]
    kept_names = {pod.name for pod in change.kept}
    change.removed = [pod for held in present.values() for pod in held if pod.name not in kept_names]
    change.removed += lost
    outdated = {
        name: roles for name, held in sorted(present.items()) if (roles := _outdated_roles(workload, held))
    }
    if workload.service and workload.replaces_groups:
        if outdated and not workload.service.budget.unavailable:
            new = [each for each in change.requests if not each.has_been_ready]
            change.surge = new[: max(len(new) - len(outdated) + 1, 0)]
    else:
        asked = (_surge_of(workload, whole(name, 0), roles) for name, roles in outdated.items())
        change.surge = [each for each in asked if each.wanted][: workload.groups]
    return change


def _scaled_counts(workload: Workload, groups: Mapping[str, Sequence[ClusterPod]]) -> dict[str, Counter[str]]:
    """By role that has a scaler, each group's replicas. The file's own count then says nothing."""
    counts = {
        role.name: Counter[str]() for role in (workload.service.scaled_roles if workload.service else ())
    }
    for name, pods in groups.items() if counts else ():
        live = (pod for pod in pods if not (pod.leaving or pod.finished))
        replicas = {
            (pod.labels.get(keys.ROLE_NAME, ""), pod.labels.get(keys.REPLICA_INDEX, pod.name)) for pod in live
        }
        for role in (role for role, _ in replicas if role in counts):
            counts[role][name] += 1
    return counts


def runs_template(workload: Workload, pods: Iterable[ClusterPod]) -> bool:
    """Whether all the pods were made from the workload's present pod templates."""
    hashes = {name: role.hash for name, role in workload.roleset_spec.roles.items()}
    return all(
        hashes.get(pod.labels.get(keys.ROLE_NAME, ""), "")
        == (pod.extras.adopted_hash or pod.labels.get(keys.TEMPLATE_HASH))
        for pod in pods
    )


def _outdated_roles(workload: Workload, pods: Sequence[ClusterPod]) -> set[str]:
    hashes = {name: role.hash for name, role in workload.roleset_spec.roles.items()}
    found = {
        (pod.labels.get(keys.ROLE_NAME, ""), pod.extras.adopted_hash or pod.labels.get(keys.TEMPLATE_HASH))
        for pod in pods
        if pod.ready and not pod.terminating
    }
    return {role for role, hashed in found if hashes.get(role) != hashed}


def _surge_of(workload: Workload, request: GroupRequest, outdated: set[str]) -> GroupRequest:
    """One more replica of the first outdated role that may have none unavailable."""
    roles = workload.roleset_spec.roles
    pods = [pod for pod in request.wanted if pod.role in outdated and not roles[pod.role].budget.unavailable]
    first = [replace(pod, surge=True) for pod in pods if pod.replica == pods[0].replica]
    return replace(request, wanted=tuple(first), has_been_ready=True)


def _groups_of(workload: Workload, pods: Iterable[ClusterPod]) -> dict[str, list[ClusterPod]]:
    owner, label = workload.document, keys.SERVICE_NAME if workload.service else keys.ROLESET_NAME
    groups = defaultdict(list)
    for pod in pods:
        ours = pod.namespace == owner.namespace and pod.labels.get(label) == owner.name
        if ours and (group := pod.labels.get(keys.ROLESET_NAME)):
            groups[group].append(pod)
    return groups


def _current(workload: Workload, pods: Sequence[ClusterPod]) -> list[ClusterPod]:
    hashes = {name: role.hash for name, role in workload.roleset_spec.roles.items()}
    live = [pod for pod in pods if not (pod.terminating or pod.finished)]
    same = [
        pod
        for pod in live
        if hashes.get(pod.labels.get(keys.ROLE_NAME, "")) == pod.labels.get(keys.TEMPLATE_HASH, "")
    ]
    return [] if workload.replaces_groups and len(same) < len(live) else [pod for pod in same if pod.node]


def without_existing(
    request: GroupRequest, pods: Sequence[ClusterPod]
) -> tuple[GroupRequest, list[ClusterPod]]:
    """The request without the pods that exist, and those of them that it still has a place for."""
    unclaimed = defaultdict(list)
    for pod in sorted(pods, key=lambda pod: (pod.ready, pod.name)):
        unclaimed[_position(pod.labels)].append(pod)
    wanted, kept = [], []
    for each in request.wanted:
        if existing := unclaimed[_position(each.labels)]:
            kept.append(existing.pop())
        else:
            wanted.append(each)
    # A group that has been ready is never moved.
    return replace(request, wanted=tuple(wanted), has_been_ready=bool(kept)), kept


def _position(labels: Mapping[str, str]) -> tuple[str | None, ...]:
    return tuple(map(labels.get, (keys.ROLE_NAME, keys.REPLICA_INDEX, keys.MEMBER_INDEX)))
