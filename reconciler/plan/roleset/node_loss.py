"""What a lost or drained node means for a group: which replicas it gives up, and whether it is stranded.

A pod on a lost node stays Terminating until someone removes the node, and forcing it out would claim
that its containers have stopped. So it is left there and overlooked, and its replacement gets a new name
and takes over its hostname.
"""

from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass, replace

from reconciler.api.models.parse import roleset_status
from reconciler.api.models.statuses import Condition
from reconciler.api.outage import Outage
from reconciler.api.placement import Decision
from reconciler.api.views import PodView, View
from reconciler.plan.conditions import Reason, Type, condition
from reconciler.plan.roleset.snapshot import ObservedRoleSet, Snapshot
from reconciler.plan.roleset.status import is_group_ready

# How long placement must find no capacity before a group counts as stranded.
STUCK_SECONDS = 2.0


def is_abandoned(pod: PodView, lost: Container[str]) -> bool:
    return pod.terminating and pod.node in lost


def is_abandoned_set(podset: View, members: Sequence[PodView], lost: Container[str]) -> bool:
    return podset.terminating and bool(members) and all(is_abandoned(pod, lost) for pod in members)


def without_abandoned(snapshot: Snapshot, lost: Collection[str]) -> Snapshot:
    if not lost:
        return snapshot
    gone: list[View] = [pod for pod in snapshot.pods if is_abandoned(pod, lost)]
    gone += [each for each in snapshot.podsets if is_abandoned_set(each, snapshot.members[each.uid], lost)]
    uids = {view.uid for view in gone}
    return Snapshot(
        [pod for pod in snapshot.pods if pod.uid not in uids],
        [each for each in snapshot.podsets if each.uid not in uids],
        {uid: members for uid, members in snapshot.members.items() if uid not in uids},
        tuple(gone),
        tuple(pod for pod in snapshot.all_pods if pod.uid in uids or pod.owner_uid in uids),
    )


def replicas_on_lost_nodes(snapshot: Snapshot, lost: Collection[str], planned: bool) -> list[View]:
    """The replicas to give up. In a group that is not planned, only once Kubernetes has evicted them."""

    def is_lost(pod: PodView) -> bool:
        return pod.node in lost and not pod.ready and (planned or pod.terminating)

    live = (view for view in snapshot.children if not view.terminating)
    return [view for view in live if any(map(is_lost, snapshot.pods_of(view)))] if lost else []


@dataclass(frozen=True)
class Stranding:
    """Whether a group is stranded, and what its next reconcile must remember to tell again."""

    condition: Condition | None = None
    # The nodes that it has had since it was last ready, and whether this process has seen it ready.
    hosts: frozenset[str] = frozenset()
    seen_ready: bool = False
    # Since when placement has found no capacity for it, by the clock of `now`.
    stuck_since: float | None = None
    requeue_after: float | None = None


def stranding(
    last: Stranding, observed: ObservedRoleSet, outage: Outage, decision: Decision | None, now: float
) -> Stranding:
    """A group is stranded once a lost or drained node has cost it pods that its domain cannot hold again.

    `last` is the previous result, `decision` placement's latest, and `now` a monotonic time in seconds.
    """
    roleset, snapshot = observed.roleset, observed.snapshot
    pods, hosts = snapshot.all_pods, frozenset(pod.node for pod in snapshot.all_pods)
    if is_group_ready(observed.spec, snapshot):
        return Stranding(None, hosts, seen_ready=True)
    before, terminating = roleset_status(roleset.status), any(pod.terminating for pod in pods)
    stored, was_stranded = before.condition(Type.STRANDED), before.holds(Type.STRANDED)
    hosts |= last.hosts | {pod.node for pod in snapshot.abandoned_pods}
    # A restarted placement calls no node lost at first. The dead pods then count again, and the
    # group asks for nothing, which must not be taken for having found capacity.
    unsettled = decision is None or (was_stranded and terminating)
    if stored and unsettled and observed.planned and not outage.doubted:
        return replace(last, condition=stored, hosts=hosts, requeue_after=None)
    # An evicted pod leaves no trace, so after a restart any drain in its domain is blamed.
    forgotten = before.has_been_ready and not (last.seen_ready or before.resizing)
    vacated = set(decision.drained if decision else ()) - {pod.node for pod in pods if pod.active}
    drained = sorted(node for node in vacated if forgotten or node in hosts)
    since, wait, stuck = last.stuck_since, None, ""
    if stored or drained or not hosts.isdisjoint(outage.lost):
        # A lack of capacity counts once it has lasted, and no pod of its own is about to free any.
        if decision is None or decision.placed or (terminating and not was_stranded):
            since = None
        elif (since := since or now) + STUCK_SECONDS <= now or was_stranded:
            stuck = decision.message
        else:
            wait = since + STUCK_SECONDS - now
    found = _condition(observed, outage, hosts, drained, stuck)
    return Stranding(found, hosts, last.seen_ready, since, wait)


def _condition(
    observed: ObservedRoleSet, outage: Outage, hosts: Collection[str], drained: Collection[str], stuck: str
) -> Condition | None:
    """For a group that is not Ready. `drained` are the nodes whose drain has cost it pods.

    `stuck` is placement's reason why its missing pods do not fit, once only more capacity could help.
    """
    model, stored = observed.spec.spec, roleset_status(observed.roleset.status).condition(Type.STRANDED)
    if outage.doubted:
        if stored is None and outage.doubted.isdisjoint(hosts):
            return None
        message = "most nodes are down at once, so nothing is moved or rolled"
        return condition(Type.STRANDED, False, Reason.CONTROL_PLANE_SUSPECTED, message)
    policy = model.topology_policy
    required = policy is not None and policy.mode == "Required"
    if not stuck or not (required or any(each.mode == "Required" for each in model.spread_policy)):
        return None
    lost = sorted(outage.lost.intersection(hosts))
    if not lost and not drained:
        return stored if stored and stored.status == "True" else None
    cause = f"lost node {', '.join(lost)}" if lost else f"node {', '.join(drained)} is being drained"
    cause += f", and {stuck}"
    if observed.roleset.owner_kind != "StormService":
        return condition(Type.STRANDED, True, Reason.IMMOVABLE, f"{cause}; it has no service to replace it")
    if policy and required and policy.scope != "RoleSet":
        cause += f"; its domain is that of the whole {policy.scope}"
        return condition(Type.STRANDED, True, Reason.IMMOVABLE, cause)
    return condition(Type.STRANDED, True, Reason.MOVING, cause)
