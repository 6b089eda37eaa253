"""Every rule that holds a deletion back: a freeze, an outage, a PDB, a lagging status, a silent placement
and a drain.

The planners say what a spec calls for. The functions here call them and return the steps that are safe under
the present `Limits`, and a reconciler applies those as they are. Each kind has a `safe_*` function. Where a
rule needs a question or a write that depends on the plan, a second function, `admissible_*`, takes the
outcome. The writer checks the freeze once more, for one that begins in the middle of a reconcile.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from reconciler.api import keys
from reconciler.api.disruption import ServiceDecision, ServiceRequest
from reconciler.api.outage import Outage
from reconciler.api.placement import Decision
from reconciler.api.pods.drain import drain_request
from reconciler.api.views import Document, PodView, View
from reconciler.plan.podset import MemberSteps, plan_podset, template_problem
from reconciler.plan.roleset import draining_steps
from reconciler.plan.roleset.in_place import behind_shut_gates
from reconciler.plan.roleset.node_history import history_annotation
from reconciler.plan.roleset.node_loss import replicas_on_lost_nodes
from reconciler.plan.roleset.plan import RoleSetSteps, plan_roleset
from reconciler.plan.roleset.recreation import plan_recreations
from reconciler.plan.roleset.scale_target import plan_handover
from reconciler.plan.roleset.snapshot import ObservedRoleSet, Snapshot
from reconciler.plan.roleset.status import may_serve
from reconciler.plan.roleset.status_summary import summary_of
from reconciler.plan.stormservice.drain import with_drains
from reconciler.plan.stormservice.outgrown import sparing_outgrown
from reconciler.plan.stormservice.plan import NO_ORDERS, ServiceSteps, is_ready, plan_service
from reconciler.plan.stormservice.snapshot import Health, ObservedService
from reconciler.render.specs import podset_outline
from reconciler.render.spread import uses_spread

AnySteps = TypeVar("AnySteps", RoleSetSteps, ServiceSteps)


@dataclass(frozen=True)
class Limits:
    """The circumstances, outside an owner's spec and children, that limit what a reconcile may delete."""

    frozen: bool = False
    outage: Outage = field(default_factory=Outage)
    # Something else forbids a rollout, such as an API server that would refuse the replacements.
    blocked: bool = False
    # The replicas that placement chose among those that tie. Empty until it has answered.
    chosen: frozenset[str] = frozenset()
    # For a service: what it has told placement, if anything, and the answer. None while that is on its way.
    request: ServiceRequest | None = None
    decision: ServiceDecision | None = NO_ORDERS
    # In seconds since the epoch.
    now: float = 0.0

    @property
    def keeps_pods(self) -> str:
        """Why placement must not count on a group's pods being deleted. Empty if it may."""
        return "it is frozen" if self.frozen else "most nodes are down at once" if self.outage.doubted else ""

    @property
    def may_roll(self) -> bool:
        return not (self.blocked or self.frozen or self.outage.doubted)


def safe_member_steps(podset: Document, pods: Sequence[PodView], frozen: bool) -> MemberSteps:
    """One PodSet's steps."""
    steps = plan_podset(podset, pods)
    if (steps.create or steps.delete) and (invalid := template_problem(podset.spec)):
        # Members that could not be made again are not deleted either.
        return MemberSteps(problem=f"PodSet {podset.name}: {invalid}")
    if frozen and steps.delete:
        # `Recreate` learns of a lost member from the stored count, so that must not drop before the deletes.
        recreates = podset_outline(podset.spec).recovery_policy == "Recreate"
        return replace(steps, delete={}, status_waits=recreates)
    return steps


def safe_roleset_steps(observed: ObservedRoleSet, limits: Limits) -> RoleSetSteps:
    """A RoleSet's steps, from which placement is asked for capacity."""
    spec, snapshot, outage = observed.spec, observed.snapshot, limits.outage
    may_roll = limits.may_roll and drain_request(observed.roleset.annotations) is None
    steps = plan_roleset(spec, snapshot, may_roll, limits.chosen, observed.waiting)
    steps = _until_chosen(steps, limits)
    delete = {view.uid: view for view in steps.delete if not _may_be_serving(view, snapshot, outage)}
    delete |= {view.uid: view for view in replicas_on_lost_nodes(snapshot, outage.lost, observed.planned)}
    recreation = plan_recreations(observed, may_roll, limits.now)
    if whole := observed.roleset.uid in recreation.held:
        steps = replace(steps, create=(), patch=())
    podsets = tuple(
        (
            each,
            MemberSteps()
            if whole or each.uid in recreation.held
            else safe_member_steps(each, snapshot.pods_of(each), limits.frozen),
        )
        for each in snapshot.podsets_of(spec)
        if each.uid not in delete
    )
    return replace(
        steps,
        delete=tuple(delete.values()),
        podsets=podsets,
        recreation=recreation,
        handover=plan_handover(observed),
        annotations={**history_annotation(observed), **recreation.annotation},
    )


def admissible_roleset_steps(
    steps: RoleSetSteps, observed: ObservedRoleSet, limits: Limits, decision: Decision | None
) -> RoleSetSteps:
    """A RoleSet's final steps. `decision` is placement's answer, or None while that is on its way."""
    delete, snapshot = steps.delete, observed.snapshot
    if observed.planned and decision is None:
        # While placement is silent a replacement could not be made, so a replica that serves stays.
        delete = tuple(view for view in delete if not _serves_until_replaced(view, observed))
        victims = (view for view in snapshot.children if any(map(_is_preempted, snapshot.pods_of(view))))
        undecided = steps.undecided | {view.name for view in (*steps.delete, *victims)}
        steps = replace(steps, undecided=undecided)
    busy = {view.uid for view in delete} | {pod.uid for _, pod in steps.patch}
    gates = tuple(pod for pod in behind_shut_gates(snapshot.all_pods) if pod.uid not in busy)
    if limits.frozen:
        return _after_drains(
            replace(steps, delete=(), open_gates=gates, undecided=frozenset()), observed, limits
        )
    why = {each.uid: each.why for each in decision.stale} if decision else {}
    # Placement's view lags too, so a group that has begun to serve keeps every pod that has a node.
    keeps = bool(why) and (
        bool(limits.outage.doubted) or may_serve(observed.roleset, observed.spec, snapshot)
    )
    stale = [pod for pod in snapshot.all_pods if pod.uid in why and pod.active and not (keeps and pod.node)]
    # Ready pods go last. Each of the others goes only if unchanged, so the group cannot have begun to serve.
    stale = [pod for pod in stale if not pod.ready] or stale
    if preempted := bool(decision and decision.preempted and not limits.outage.doubted):
        delete, stale = tuple(each for each in snapshot.children if not each.terminating), []
    steps = replace(steps, delete=delete, open_gates=gates, stale=tuple((pod, why[pod.uid]) for pod in stale))
    return _after_drains(steps, observed, limits, preempted)


def _after_drains(
    steps: RoleSetSteps, observed: ObservedRoleSet, limits: Limits, preempted: bool = False
) -> RoleSetSteps:
    """A PodSet that drains still gets its status."""
    final = draining_steps.with_drains(steps, observed, limits.outage.lost, limits.now, preempted)
    if len(final.delete) == len(steps.delete):
        return final
    put_off = {each.uid for each in steps.delete} - {each.uid for each in final.delete}
    waiting = [each for each in observed.snapshot.podsets_of(observed.spec) if each.uid in put_off]
    others = (each for each in final.podsets if each[0].uid not in put_off)
    return replace(final, podsets=(*others, *((each, MemberSteps()) for each in waiting)))


def _is_preempted(pod: PodView) -> bool:
    return pod.annotations.get(keys.DRAIN_CAUSE) == "Preemption"


def safe_service_steps(
    observed: ObservedService, health: Mapping[str, Health], limits: Limits
) -> ServiceSteps:
    """A StormService's steps, to be charged to its PodDisruptionBudgets.

    A status lags, so a RoleSet that would go for being unready is first checked against its pods. The caller
    adds the `health` of the steps' `unverified` RoleSets, by name, and plans again until there are none.
    """
    steps = plan_service(observed, health, limits.may_roll, limits.chosen, limits.decision or NO_ORDERS)
    steps = sparing_outgrown(steps, observed)
    planned = {each.name for each in steps.delete}
    # Packing is worth a question to placement, but not a wait for one that is silent. Spread is.
    request, revisions = limits.request, observed.revisions
    answers = request is not None and request.planned and not limits.outage.stale
    specs = (each.template.model.spec for each in (revisions.current, revisions.update))
    if steps.ties:
        asks = answers or any(map(uses_spread, specs))
        steps = _until_chosen(steps, limits) if asks else replace(steps, ties=())
    if request and answers and (limits.decision is None or limits.decision.holds_rollout):
        # It must know of a rollout before that frees any capacity, or a waiting group would get it.
        steps = replace(
            steps, delete=tuple(each for each in steps.delete if each.name not in request.outgoing)
        )
    # A halted rollout would otherwise give up its surge, which may be all that serves.
    delete = () if limits.outage.doubted else steps.delete
    if limits.outage.stale:
        # Placement cannot say whether the control plane is to blame for one that has stopped being ready.
        delete = tuple(one for one in delete if is_ready(one) or not summary_of(one.status).has_served)
    unready = (each for each in delete if not is_ready(each) and each.name not in health)
    unverified = (*steps.unverified, *unready) if observed.service.budget.desired else ()
    undecided = planned | steps.undecided | _awaiting_orders(observed, limits.decision)
    if limits.keeps_pods:
        undecided = set()
    return replace(
        steps, delete=() if limits.frozen else delete, unverified=unverified, undecided=frozenset(undecided)
    )


def _awaiting_orders(observed: ObservedService, decision: ServiceDecision | None) -> set[str]:
    """The RoleSets that drain on placement's order, while that cannot say whether the order stands."""
    causes = ("Preemption", "Move") if decision is None else ("Preemption",) if decision.unsure else ()
    requests = ((each.name, drain_request(each.annotations)) for each in observed.rolesets) if causes else ()
    return {name for name, request in requests if request and request.cause in causes}


def admissible_service_steps(
    steps: ServiceSteps, observed: ObservedService, pdb_written: bool, pdb_enforced: bool
) -> ServiceSteps:
    """A StormService's final steps, once `steps` have been charged to its PodDisruptionBudgets.

    An eviction reaches a RoleSet's status later than it reaches the budget's. So a ready RoleSet is deleted
    only once Kubernetes enforces the lowered budget, and none is rewritten unless that could be written.
    """
    delete = tuple(each for each in steps.delete if pdb_enforced or not is_ready(each))
    steps = replace(steps, delete=delete, undecided=steps.undecided | {each.name for each in steps.delete})
    return with_drains(steps if pdb_written else replace(steps, retarget=(), rescale=()), observed)


def _until_chosen(steps: AnySteps, limits: Limits) -> AnySteps:
    """Placement chooses among like replicas, so that spread survives. Until it has, none of them goes."""
    if limits.chosen or not steps.ties:
        return steps
    tied = {name for tie in steps.ties for name in tie.candidates}
    delete = tuple(view for view in steps.delete if view.name not in tied)
    return replace(
        steps, delete=delete, doomed=tuple(view.name for view in delete), undecided=frozenset(tied)
    )


def _may_be_serving(replica: View, snapshot: Snapshot, outage: Outage) -> bool:
    """Whether only a control plane in trouble might be calling it unready."""
    unready = (pod for pod in snapshot.pods_of(replica) if pod.active and not pod.ready)
    return any(pod.phase == "Running" and (outage.stale or pod.node in outage.doubted) for pod in unready)


def _serves_until_replaced(view: View, observed: ObservedRoleSet) -> bool:
    role = observed.spec.roles.get(view.labels.get(keys.ROLE_NAME, ""))
    replica = observed.snapshot.replica(view, role) if role else None
    return replica is not None and replica.ready and not replica.updated
