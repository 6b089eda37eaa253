"""The `Stranded` condition: a group lacks pods that it cannot get where it is, and what becomes of it.

Placement says whether that is so. How it came about decides nothing, and only adds to the message.
"""

from dataclasses import dataclass

from reconciler.api.models.parse import roleset_status
from reconciler.api.models.statuses import Condition, RoleSetStatus
from reconciler.api.outage import Outage
from reconciler.api.placement import Decision, Stuck
from reconciler.api.text import listed
from reconciler.plan.conditions import Reason, Type, condition
from reconciler.plan.roleset.snapshot import ObservedRoleSet
from reconciler.plan.roleset.status import is_group_ready, only_grows

_MOVES = "it goes once a successor is Ready"


@dataclass(frozen=True)
class Stranding:
    """A group's condition, and the nodes that it has had since it was last ready."""

    condition: Condition | None = None
    hosts: frozenset[str] = frozenset()


def stranding(
    last: Stranding,
    observed: ObservedRoleSet,
    outage: Outage,
    decision: Decision | None,
    frozen: bool = False,
) -> Stranding:
    """`last` is the previous result, and `decision` placement's latest."""
    snapshot = observed.snapshot
    hosts = frozenset(pod.node for pod in snapshot.all_pods if pod.node)
    if is_group_ready(observed.spec, snapshot):
        return Stranding(None, hosts)
    hosts |= last.hosts | {pod.node for pod in snapshot.abandoned_pods}
    before = roleset_status(observed.roleset.status)
    return Stranding(_condition(observed, before, outage, decision, frozen, hosts), hosts)


def _condition(
    observed: ObservedRoleSet,
    before: RoleSetStatus,
    outage: Outage,
    decision: Decision | None,
    frozen: bool,
    hosts: frozenset[str],
) -> Condition | None:
    stored = before.condition(Type.STRANDED)
    left = sorted(hosts - {pod.node for pod in observed.snapshot.all_pods if pod.active})
    if stored and stored.reason == Reason.MOVING and observed.planned:
        # Only being Ready again calls a move off. Pods that merely found nodes may never serve.
        if decision is None:
            return stored
        why = _why(left, decision, decision.stuck) if decision.stuck else "it is still not Ready"
        return condition(Type.STRANDED, True, Reason.MOVING, f"{why}; {_MOVES}")
    if outage.doubted:
        if stored is None and outage.doubted.isdisjoint(hosts):
            return None
        message = "most nodes are down at once, so nothing is moved or rolled"
        return condition(Type.STRANDED, False, Reason.CONTROL_PLANE_SUSPECTED, message)
    if not observed.planned:
        return None
    if only_grows(observed.roleset.generation, observed.spec, observed.snapshot, before):
        if decision and decision.stuck and decision.stuck.may_move_to_grow:
            fate = _fate(
                observed, decision.stuck, frozen, f"it serves, and cannot grow: {decision.stuck.why}"
            )
            if fate.reason == Reason.MOVING:
                return fate
        # One whose new pods are starting has no fixed size for a disruption budget to count.
        starting = any(pod.node and not pod.ready for pod in observed.snapshot.all_pods)
        if decision is None and not starting:
            return stored if stored and stored.reason == Reason.CANNOT_GROW else None
        if decision is None or decision.placed or starting:
            return None
        return condition(
            Type.STRANDED, False, Reason.CANNOT_GROW, f"it serves, and cannot grow: {decision.text}"
        )
    if decision and decision.stuck:
        return _fate(observed, decision.stuck, frozen, _why(left, decision, decision.stuck))
    return stored if stored and stored.status == "True" and decision is None else None


def _why(left: list[str], decision: Decision, stuck: Stuck) -> str:
    """What holds the group, after the nodes that it is known to have left and the drains in its domain."""
    lost = f"it has lost its pods on {listed(left)}, " if left else ""
    drained = f"node {listed(decision.drained)} is being drained, " if decision.drained else ""
    return f"{lost}{drained}and {stuck.why}" if lost or drained else stuck.why


def _fate(observed: ObservedRoleSet, stuck: Stuck, frozen: bool, why: str) -> Condition:
    policy = observed.spec.spec.topology_policy
    reason, outlook = Reason.MOVING, _MOVES
    if observed.roleset.owner_kind != "StormService":
        reason, outlook = Reason.IMMOVABLE, "it has no service to replace it"
    elif policy and policy.mode == "Required" and policy.scope != "RoleSet":
        reason, outlook = Reason.IMMOVABLE, f"its domain is that of the whole {policy.scope}"
    elif stuck.no_successor:
        reason, outlook = Reason.NO_CAPACITY, f"it cannot move, because a successor {stuck.no_successor}"
    elif frozen:
        reason, outlook = Reason.FROZEN, "it moves after `stormray unfreeze`"
    return condition(Type.STRANDED, True, reason, f"{why}; {outlook}")
