"""The label that a service's /scale selects, which is on one pod of each of its RoleSets.

An HPA multiplies by the number of pods that it selects, and the result is taken as a number of groups.
"""

from dataclasses import dataclass

from reconciler.api import keys
from reconciler.api.pods.drain import drains_alone
from reconciler.api.views import Document, PodView, index_in
from reconciler.plan.roleset.snapshot import ObservedRoleSet
from reconciler.plan.roleset.status_summary import summary_of
from reconciler.render.specs import ValidRoleSetSpec


@dataclass(frozen=True)
class Handover:
    """The pods that lose the label, and the one that gains it afterwards.

    In that order: an HPA acts at once on a pod too many, and waits before it believes in one too few.
    """

    lose: tuple[PodView, ...] = ()
    gain: PodView | None = None


NO_HANDOVER = Handover()


def target_role(roleset: Document, spec: ValidRoleSetSpec) -> str:
    """Empty for a RoleSet that has no service."""
    if roleset.owner_kind != "StormService":
        return ""
    named = spec.roles.get(roleset.annotations.get(keys.SCALE_TARGET_ROLE, ""))
    return named.name if named and named.budget.desired else spec.first_engine


def plan_handover(observed: ObservedRoleSet) -> Handover:
    """The label belongs on the first pod that serves. Of stateless ones, the one that has it keeps it."""
    roleset, snapshot = observed.roleset, observed.snapshot
    role = target_role(roleset, observed.spec)
    holders = [
        pod for pod in (*snapshot.all_pods, *snapshot.abandoned_pods) if keys.SCALE_TARGET in pod.labels
    ]
    if not role:
        # Those of an orphan keep it for the service that adopts them.
        return NO_HANDOVER
    # While a group starts, its pods become ready in any order.
    started = summary_of(roleset.status).has_been_ready

    def unfitness(pod: PodView) -> tuple[int, ...]:
        return (
            not pod.active,
            pod.labels.get(keys.ROLE_NAME) != role,
            # Only the first member of a PodSet gets requests, and so has the metrics.
            index_in(pod.labels, keys.MEMBER_INDEX) or 0,
            started and not pod.ready,
            drains_alone(pod.annotations),
            index_in(pod.labels, keys.REPLICA_INDEX) or 0,
            pod.labels.get(keys.SCALE_TARGET) != "true",
        )

    if len(holders) == 1 and not any(unfitness(holders[0])):
        return NO_HANDOVER
    best = min(snapshot.all_pods, key=lambda pod: (unfitness(pod), pod.created, pod.name), default=None)
    if best is None:
        return NO_HANDOVER
    gains = best.active and best.labels.get(keys.SCALE_TARGET) != "true"
    return Handover(tuple(pod for pod in holders if pod is not best), best if gains else None)
