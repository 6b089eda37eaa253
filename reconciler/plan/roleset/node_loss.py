"""What a lost or drained node means for a group.

A pod on a lost node stays Terminating until someone removes the node, and forcing it out would claim
that its containers have stopped. So it is left there and overlooked, and its replacement gets a new name
and takes over its hostname.
"""

from collections.abc import Collection, Container, Sequence

from reconciler.api.models.statuses import Condition
from reconciler.api.outage import Outage
from reconciler.api.views import PodView, View
from reconciler.plan.conditions import condition
from reconciler.plan.roleset.plan import Snapshot
from reconciler.render.specs import ValidRoleSetSpec

STRANDED = "Stranded"
MOVING = "Moving"
IMMOVABLE = "Immovable"
SUSPECTED = "ControlPlaneSuspected"
ABANDONED = "AwaitingLostNodes"


def is_abandoned(pod: PodView, lost: Container[str]) -> bool:
    return pod.terminating and pod.node in lost


def is_abandoned_set(podset: View, members: Sequence[PodView], lost: Container[str]) -> bool:
    return podset.terminating and bool(members) and all(is_abandoned(pod, lost) for pod in members)


def without_abandoned(seen: Snapshot, lost: Collection[str]) -> Snapshot:
    if not lost:
        return seen
    gone: list[View] = [pod for pod in seen.pods if is_abandoned(pod, lost)]
    gone += [each for each in seen.podsets if is_abandoned_set(each, seen.members[each.uid], lost)]
    uids = {view.uid for view in gone}
    return Snapshot(
        [pod for pod in seen.pods if pod.uid not in uids],
        [each for each in seen.podsets if each.uid not in uids],
        {uid: members for uid, members in seen.members.items() if uid not in uids},
        tuple(gone),
        tuple(pod for pod in seen.all_pods if pod.uid in uids or pod.owner_uid in uids),
    )


def replicas_on_lost_nodes(seen: Snapshot, lost: Collection[str], planned: bool) -> list[View]:
    """The replicas to give up. In a group that is not planned, only once Kubernetes has evicted them."""

    def is_lost(pod: PodView) -> bool:
        return pod.node in lost and not pod.ready and (planned or pod.terminating)

    if not lost:
        return []
    replicas: list[View] = [pod for pod in seen.pods if is_lost(pod)]
    replicas += [each for each in seen.podsets if any(map(is_lost, seen.members[each.uid]))]
    return [view for view in replicas if not view.terminating]


def may_be_serving(replica: View, seen: Snapshot, outage: Outage) -> bool:
    """Whether only a control plane in trouble might be calling it unready."""
    pods = [replica] if isinstance(replica, PodView) else seen.members.get(replica.uid, [])
    return any(
        pod.active
        and pod.phase == "Running"
        and not pod.ready
        and (outage.stale or pod.node in outage.doubted)
        for pod in pods
    )


def stranding(
    roleset: View,
    blueprint: ValidRoleSetSpec,
    outage: Outage,
    hosts: Collection[str],
    stuck: str,
    before: Condition | None,
    drained: Collection[str] = (),
) -> Condition | None:
    """For a group that is not Ready. `hosts` are the nodes it has had since it last was.

    `stuck` is placement's reason why its missing pods have no place, once nothing but more room could help.
    `drained` are the nodes whose drain has cost it pods.
    """
    if outage.doubted:
        if before is None and outage.doubted.isdisjoint(hosts):
            return None
        return condition(
            STRANDED, False, SUSPECTED, "most nodes are down at once, so nothing is moved or rolled"
        )
    policy = blueprint.spec.topology_policy
    required = policy is not None and policy.mode == "Required"
    if not stuck or not (required or any(each.mode == "Required" for each in blueprint.spec.spread_policy)):
        return None
    lost = sorted(outage.lost.intersection(hosts))
    if not lost and not drained:
        return before if before and before.status == "True" else None
    cause = f"lost node {', '.join(lost)}" if lost else f"node {', '.join(drained)} is being drained"
    cause += f", and {stuck}"
    if roleset.owner_kind != "StormService":
        return condition(STRANDED, True, IMMOVABLE, f"{cause}; it has no service to replace it")
    if policy and required and policy.scope != "RoleSet":
        return condition(
            STRANDED, True, IMMOVABLE, f"{cause}; its domain is that of the whole {policy.scope}"
        )
    return condition(STRANDED, True, MOVING, cause)
