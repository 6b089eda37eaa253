"""Putting off a RoleSet's deletions and restarts in place until the pods have drained."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from reconciler.api import keys
from reconciler.api.pods.drain import DrainCause, drain_request, is_draining
from reconciler.api.views import View, index_in
from reconciler.plan.roleset import in_place
from reconciler.plan.roleset.drain import NO_DRAIN, drain_replica, drain_together, release, timeouts_of
from reconciler.plan.roleset.plan import RoleSetSteps
from reconciler.plan.roleset.snapshot import ObservedRoleSet
from reconciler.render.metadata import template_hash


def with_drains(
    steps: RoleSetSteps, observed: ObservedRoleSet, lost: Collection[str], now: float, preempted: bool
) -> RoleSetSteps:
    """The steps without the deletions and patches that wait, and with the drains to begin and call off."""
    snapshot, seconds = observed.snapshot, timeouts_of(observed.roleset)
    if not (seconds or any(is_draining(pod.annotations) for pod in snapshot.all_pods)):
        return steps
    if preempted:
        drain = drain_together(snapshot.all_pods, seconds, ("Preemption", "RoleSet"), lost, now)
        return replace(steps, delete=() if drain.remaining else steps.delete, patch=(), drain=drain)

    causes: Mapping[str, tuple[View, DrainCause]] = {
        **{view.name: (view, _cause(observed, view)) for view in steps.delete},
        **{pod.name: (pod, "InPlace") for _, pod in steps.patch},
    }
    drains = {
        name: drain_replica(view, snapshot.pods_of(view), seconds, cause, lost, now)
        for name, (view, cause) in causes.items()
    }
    delete = tuple(view for view in steps.delete if not drains[view.name].remaining)
    patch = tuple((role, pod) for role, pod in steps.patch if not drains[pod.name].remaining)
    if drain_request(observed.roleset.annotations):
        # The drain of the whole group marks the pods.
        return replace(steps, delete=delete, patch=patch)

    # A patched pod is still Ready until its containers stop, and must get no request meanwhile.
    going = causes.keys() | steps.undecided | {pod.name for _, pod in steps.patched}
    staying = (view for view in snapshot.children if view.name not in going and not view.terminating)
    pods = (pod for view in staying for pod in snapshot.pods_of(view))
    wanted = release(pod for pod in pods if pod.ready or not in_place.in_progress(pod))
    return replace(steps, delete=delete, patch=patch, drain=sum(drains.values(), NO_DRAIN) + wanted)


def _cause(observed: ObservedRoleSet, replica: View) -> DrainCause:
    role = observed.spec.roles.get(replica.labels.get(keys.ROLE_NAME, ""))
    if role is None or (index_in(replica.labels, keys.REPLICA_INDEX) or 0) >= role.budget.desired:
        return "ScaleIn"
    return "ScaleIn" if template_hash(replica) == role.hash else "Rollout"
