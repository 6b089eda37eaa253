"""One RoleSet's next steps, from one snapshot of its pods and PodSets."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.views import Document, PodView, View, index_in
from reconciler.plan.podset import has_been_whole, is_whole
from reconciler.plan.roleset import in_place
from reconciler.plan.roleset.addresses import shared_hash
from reconciler.plan.roleset.update_order import quotas
from reconciler.plan.rollout import (
    Replica,
    ReplicaToCreate,
    Tie,
    UnavailableBudget,
    by_expendability,
    plan_indexed,
    plan_interchangeable,
    ties,
)
from reconciler.render.metadata import template_hash
from reconciler.render.specs import ValidRole, ValidRoleSetSpec, podset_outline
from reconciler.render.spread import constraints_of


@dataclass(frozen=True)
class Snapshot:
    """A RoleSet's direct pods, its PodSets, and their members by PodSet UID."""

    pods: Sequence[PodView]
    podsets: Sequence[Document]
    members: dict[str, list[PodView]]
    # Replicas that wait only on lost nodes. They count toward nothing, but keep their names.
    abandoned: Sequence[View] = ()
    abandoned_pods: Sequence[PodView] = ()
    # By name. A pass asks several times, and neither a snapshot nor a role ever changes.
    _judged: dict[str, tuple[ValidRole, list[tuple[View, Replica]]]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @cached_property
    def by_role(self) -> dict[str, list[View]]:
        """An object that names no role is in none, so no plan touches it."""
        roles = defaultdict(list)
        for view in (*self.pods, *self.podsets):
            if role := view.labels.get(keys.ROLE_NAME):
                roles[role].append(view)
        return dict(roles)

    @cached_property
    def all_pods(self) -> list[PodView]:
        return [*self.pods, *(pod for members in self.members.values() for pod in members)]

    def of_role(self, role: ValidRole) -> tuple[list[View], list[View]]:
        """The role's replicas in its present form, and those left from the other form."""
        views, grouped = self.by_role.get(role.name, []), role.grouped
        return (
            [view for view in views if isinstance(view, PodView) != grouped],
            [view for view in views if isinstance(view, PodView) == grouped],
        )

    def judged(self, role: ValidRole) -> list[tuple[View, Replica]]:
        """The role's replicas in its present form."""
        known = self._judged.get(role.name)
        if known is None or known[0] is not role:
            pairs = [(view, self.replica(view, role)) for view in self.of_role(role)[0]]
            known = self._judged[role.name] = role, pairs
        return known[1]

    def other_form(self, role: ValidRole) -> list[View]:
        mixed = len(self.judged(role)) < len(self.by_role.get(role.name, ()))
        return self.of_role(role)[1] if mixed else []

    def replica(self, view: View, role: ValidRole) -> Replica:
        index = index_in(view.labels, keys.REPLICA_INDEX) if role.indexed else None
        updated = template_hash(view) == role.hash and (index is not None or not role.indexed)
        if isinstance(view, PodView):
            ready, leaving, stuck = view.ready, not view.active, view.unschedulable
            served = view.has_been_ready
            if in_place.in_progress(view):
                updated, ready, served = in_place.can_patch(view, role), False, False
        else:
            assert isinstance(view, Document)
            members = self.members.get(view.uid, [])
            ready = not view.terminating and is_whole(podset_outline(view.spec).pod_group_size, members)
            leaving, stuck = view.terminating, any(pod.unschedulable for pod in members)
            served = ready or has_been_whole(view, members)
        lost = served and not ready and not leaving
        return Replica(view.name, updated, ready, leaving, index, view.created, stuck, lost_readiness=lost)

    def needs_rollout(self, role: ValidRole) -> bool:
        """Whether anything that runs would give way to the role's present template."""
        return any(not view.terminating for view in self.other_form(role)) or any(
            not replica.updated or view.annotations.get(keys.IN_PLACE_TARGET, role.hash) != role.hash
            for view, replica in self.judged(role)
            if not view.terminating
        )


@dataclass
class GroupSteps:
    delete: list[View] = field(default_factory=list)
    create: list[tuple[ValidRole, ReplicaToCreate]] = field(default_factory=list)
    # Pods whose images to patch, and pods whose patch has yet to take effect.
    patch: list[tuple[ValidRole, PodView]] = field(default_factory=list)
    patched: list[tuple[ValidRole, PodView]] = field(default_factory=list)
    # Roles that asked for in-place updates and are replacing replicas, with the reason.
    fallbacks: dict[str, str] = field(default_factory=dict)
    # Choices among stateless pods that bear on their spread.
    ties: list[Tie] = field(default_factory=list)


def plan_group(
    blueprint: ValidRoleSetSpec,
    seen: Snapshot,
    may_roll: bool = True,
    chosen: Container[str] = (),
    waiting: Container[str] = (),
) -> GroupSteps:
    """Without `may_roll`, counts are corrected and nothing else that runs is touched.

    The replicas of `waiting` roles are listed too, because they need room before they may start.
    """
    steps = GroupSteps(delete=[pod for pod in seen.pods if pod.finished and not pod.terminating])
    replicas = {
        name: [replace(each, chosen=True) if each.name in chosen else each for _, each in seen.judged(role)]
        for name, role in blueprint.roles.items()
    }
    turns = quotas(blueprint, replicas, waiting)
    retired = [view for name, held in seen.by_role.items() if name not in blueprint.roles for view in held]
    for name, role in blueprint.roles.items():
        other_form = seen.other_form(role)
        retired += other_form
        if not other_form:
            quota = turns[name] if may_roll else 0
            deleted = _plan_role(steps, role, seen, replicas[name], quota, may_roll)
            if deleted and not role.indexed and constraints_of(blueprint.spec, role.spec):
                steps.ties += ties(replicas[name], deleted)
    if may_roll:
        going = {view.uid for view in steps.delete}
        steps.delete += [view for view in retired if not view.terminating and view.uid not in going]
    return steps


def _plan_role(
    steps: GroupSteps, role: ValidRole, seen: Snapshot, replicas: list[Replica], quota: int, may_roll: bool
) -> list[Replica]:
    """Adds to `steps`, and returns the replicas that it deletes."""
    views = {view.name: view for view, _ in seen.judged(role)}
    pods = {name: view for name, view in views.items() if isinstance(view, PodView)}
    outdated = [replica for replica in replicas if not replica.updated and not replica.leaving]
    asked = role.spec.update_strategy.type == "InPlaceIfPossible"
    hindrance = _hindrance(role, [pods.get(replica.name) for replica in outdated]) if asked else ""
    patching = asked and not hindrance

    plan = (plan_indexed if role.indexed else plan_interchangeable)(
        replicas, role.budget, 0 if patching else quota
    )
    steps.delete += [views[replica.name] for replica in plan.delete]
    if role.indexed and plan.create:
        peers = (views[each.name] for each in replicas if not each.leaving and (each.updated or patching))
        if (spelt := shared_hash(peers, seen.members)) not in ("", role.hash):
            plan.create = [replace(opening, address_hash=spelt) for opening in plan.create]
    steps.create += [(role, opening) for opening in plan.create]
    replacing = any(not r.updated for r in plan.delete) or any(opening.surge for opening in plan.create)
    if asked and hindrance and quota and replacing:
        steps.fallbacks[role.name] = hindrance

    deleted = {replica.name for replica in plan.delete}
    staying = [replica for replica in replicas if not replica.leaving and replica.name not in deleted]
    for replica in staying:
        if replica.updated and replica.name in pods and in_place.in_progress(pod := pods[replica.name]):
            if pod.annotations[keys.IN_PLACE_TARGET] == role.hash:
                steps.patched.append((role, pod))
            elif may_roll:
                steps.patch.append((role, pod))
    if patching:
        steps.patch += [(role, pods[replica.name]) for replica in _next_to_patch(role, staying, quota)]
    return plan.delete


def _hindrance(role: ValidRole, outdated: list[PodView | None]) -> str:
    if role.grouped:
        return "its replicas are PodSets"
    if role.budget.unavailable == 0:
        return "maxUnavailable is 0"
    if not all(
        pod and in_place.can_patch(pod, role) and in_place.changes_images(pod, role) for pod in outdated
    ):
        return "more than container images changed"
    return ""


def _next_to_patch(role: ValidRole, replicas: list[Replica], quota: int) -> list[Replica]:
    allowance = UnavailableBudget(replicas, role.budget, role.indexed)
    succeeded = {replica.index for replica in replicas if replica.updated} - {None}
    outdated = by_expendability(r for r in replicas if not r.updated and r.index not in succeeded)
    turn = max(quota - sum(replica.updated for replica in replicas), 0)
    return [replica for replica in outdated[:turn] if allowance.take(replica)]
