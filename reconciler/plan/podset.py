"""One PodSet's next steps and its status: keeping all its members present and healthy."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from reconciler.api import keys
from reconciler.api.encoded import remembered
from reconciler.api.errors import InvalidSpec
from reconciler.api.models.parse import podset_status
from reconciler.api.models.specs import PodSetSpec
from reconciler.api.models.statuses import Condition, PodSetStatus
from reconciler.api.pods.drain import drains_alone
from reconciler.api.views import Document, PodView, index_in
from reconciler.plan.conditions import Reason, Type, condition
from reconciler.render.specs import podset_outline, read_podset
from reconciler.render.validation.pod_template import check_pod_template


@dataclass(frozen=True)
class MemberSteps:
    """The members of one PodSet to delete, and the indexes of those to create."""

    # By the reason of the event that announces them.
    delete: Mapping[str, tuple[PodView, ...]] = field(default_factory=dict)
    create: tuple[int, ...] = ()
    # Why nothing is done although something should be.
    problem: str = ""
    # Whether the stored status must stay as it is.
    status_waits: bool = False


@remembered
def template_problem(spec: bytes) -> str:
    """What is wrong with a PodSet's spec or pod template, if anything."""
    try:
        check_pod_template(read_podset(spec).template, "spec.template")
    except InvalidSpec as invalid:
        return str(invalid)
    return ""


def failed_pods(pods: Iterable[PodView]) -> list[PodView]:
    """Those that have finished and are not being deleted yet. A server should never finish."""
    return [pod for pod in pods if pod.finished and not pod.terminating]


def members_by_index(size: int, pods: Sequence[PodView]) -> dict[int, PodView]:
    """The pod that stands for each index: of several, the healthiest and then the oldest."""
    members: dict[int, PodView] = {}
    for pod in sorted(pods, key=lambda pod: (not pod.active, not pod.ready, pod.created, pod.name)):
        index = index_in(pod.labels, keys.MEMBER_INDEX)
        if index is not None and index < size:
            members.setdefault(index, pod)
    return members


def is_whole(size: int, pods: Sequence[PodView]) -> bool:
    return _ready_members(size, pods) == size


def has_been_whole(podset: Document, pods: Sequence[PodView]) -> bool:
    """Whether all its members have been ready, be it those that it has now or earlier ones."""
    status = podset_status(podset.status)
    return (
        status.phase == "Ready"
        or status.holds(Type.DEGRADED)
        or sum(pod.has_been_ready for pod in pods) >= podset_outline(podset.spec).pod_group_size
    )


def degradation(podset: Document, pods: Sequence[PodView]) -> Condition | None:
    """The record for its RoleSet's rollouts that it has been ready, which outlasts the members that were."""
    if podset.owner_kind != "RoleSet":
        return None
    if is_whole(podset_outline(podset.spec).pod_group_size, pods) or not has_been_whole(podset, pods):
        return None
    message = "it has been ready, and not all its members are now"
    return condition(Type.DEGRADED, True, Reason.READINESS_LOST, message)


def draining_condition(pods: Sequence[PodView]) -> Condition | None:
    """What tells a disruption budget on another shard that the set is ready, and going."""
    draining = any(pod.active and drains_alone(pod.annotations) for pod in pods)
    return (
        condition(Type.DRAINING, True, Reason.DRAINING, "its members finish their requests")
        if draining
        else None
    )


def _ready_members(size: int, pods: Sequence[PodView]) -> int:
    indexes = {index_in(pod.labels, keys.MEMBER_INDEX) for pod in pods if pod.ready and pod.active}
    return len(indexes.intersection(range(size)))


def plan_members(spec: PodSetSpec, pods: Sequence[PodView], status: PodSetStatus) -> MemberSteps:
    """`status` is the stored one. It tells a set that lost a member from one still being created."""
    members = members_by_index(spec.pod_group_size, pods)
    names = {pod.name for pod in members.values()}
    active = [pod for pod in members.values() if pod.active]
    missing = tuple(index for index in range(spec.pod_group_size) if index not in members)
    delete = {
        "ScalingDown": [pod for pod in pods if pod.name not in names and not pod.terminating],
        "DeletingUnhealthyPods": failed_pods(members.values()),
    }
    waiting = len(active) < len(members)
    if len(active) < spec.pod_group_size:
        if spec.recovery_policy == "ReplaceUnhealthy":
            restarted = [pod for pod in active if any(container.restarts for container in pod.containers)]
            delete["DeletingUnhealthyPods"] += restarted
            waiting = waiting or bool(restarted)
        elif waiting or status.phase == "Ready" or status.total_pods > len(pods):
            # Creation also waits for the status to show the set empty, or it would look like a loss.
            delete["RecreatingAllPods"], waiting = active, True
    return MemberSteps({why: tuple(gone) for why, gone in delete.items() if gone}, () if waiting else missing)


def plan_podset(podset: Document, pods: Sequence[PodView]) -> MemberSteps:
    return plan_members(podset_outline(podset.spec), pods, podset_status(podset.status))


def count_members(size: int, pods: Sequence[PodView]) -> PodSetStatus:
    """The status without its conditions."""
    return _status(size, sum(not pod.finished for pod in pods), _ready_members(size, pods))


@lru_cache(maxsize=256)
def _status(size: int, total: int, ready: int) -> PodSetStatus:
    phase = "Ready" if ready == size else "Running" if ready else "Pending"
    return PodSetStatus(total_pods=total, ready_pods=ready, phase=phase)
