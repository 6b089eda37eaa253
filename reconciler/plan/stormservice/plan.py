"""One StormService's next steps, from one snapshot of its RoleSets."""

from collections import Counter
from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count

from reconciler.api import keys
from reconciler.api.errors import InvalidSpec
from reconciler.api.models.budget import Budget
from reconciler.api.models.statuses import StormServiceStatus
from reconciler.api.views import Document, index_in
from reconciler.plan.roleset.status_summary import summary_of
from reconciler.plan.rollout import Replica, Tie, by_expendability, plan_interchangeable, ties
from reconciler.plan.stormservice.partition import partitioned
from reconciler.plan.stormservice.relocation import next_move, present
from reconciler.plan.stormservice.revisions import Revisions, running_revisions
from reconciler.render.canonical import replacing_form
from reconciler.render.metadata import revision_of
from reconciler.render.service import Revision, placement_annotations
from reconciler.render.specs import ValidServiceSpec, read_roleset
from reconciler.render.spread import uses_spread


@dataclass
class ServiceSteps:
    delete: list[Document] = field(default_factory=list)
    # Each with its index.
    create: list[tuple[Revision, int]] = field(default_factory=list)
    # The RoleSet that the first of those replaces in a move, and what that repairs if it is to rebalance.
    succeeded: str = ""
    repairs: str = ""
    # RoleSets to rewrite at the update revision.
    retarget: list[tuple[Document, int]] = field(default_factory=list)
    # Choices among RoleSets that bear on spread.
    ties: list[Tie] = field(default_factory=list)


def is_ready(roleset: Document) -> bool:
    return not roleset.terminating and summary_of(roleset.status).ready


def keeps_pods(roleset: Document, lineage: Revisions) -> bool:
    """Whether the update revision differs from the RoleSet's in nothing that would replace a pod."""
    target = lineage.update.template
    if own := lineage.known.get(revision_of(roleset)):
        return own.template.replaces_nothing_of(target)
    try:
        return replacing_form(read_roleset(roleset.spec).spec) == replacing_form(target.model.spec)
    except InvalidSpec:
        return False


def annotations_for(
    service: ValidServiceSpec, roleset: Document, lineage: Revisions, may_roll: bool
) -> dict[str, str | None]:
    """The annotations from which the RoleSet's shard knows enough of its service. None is for an absent one.

    They are the same for all RoleSets of one revision.
    """
    if (own := lineage.known.get(revision_of(roleset))) is None:
        return {}
    replaced = service.spec.update_strategy.type == "RollingUpdate"
    held = service.spec.paused or own.name in lineage.shares
    doomed = replaced and may_roll and not held and not keeps_pods(roleset, lineage)
    notes = placement_annotations(own.template, service.budget.desired, replaced)
    notes[keys.OUTGOING] = (
        "true" if doomed and own.template.model.spec.pod_template_generation_label else None
    )
    return notes


def plan_service(
    service: ValidServiceSpec,
    rolesets: Sequence[Document],
    lineage: Revisions,
    status: StormServiceStatus,
    may_roll: bool = True,
    found_ready: Collection[str] = (),
    chosen: Container[str] = (),
    found_serving: Container[str] = (),
) -> ServiceSteps:
    """Statuses lag, so RoleSets are named whose pods are ready, or have served in every role."""
    rolling = may_roll and not service.spec.paused
    free = free_indexes(rolesets)
    rolesets = present(rolesets)
    replacing = rolling and service.spec.update_strategy.type == "RollingUpdate"
    by_name = {roleset.name: roleset for roleset in rolesets}
    outdated = {name for name, roleset in by_name.items() if revision_of(roleset) != lineage.update.name}
    doomed = {name for name in outdated if not (replacing and keeps_pods(by_name[name], lineage))}
    replicas = [
        _replica(each, name not in doomed, name in found_ready, name in found_serving, name in chosen)
        for name, each in by_name.items()
    ]
    budget = service.budget
    shares = {
        name: share for name, share in lineage.shares.items() if rolling and name != lineage.update.name
    }
    stable = {name for name in outdated if revision_of(by_name[name]) in shares}
    # One that a rollout is replacing goes anyway.
    move = next_move(rolesets, {*found_ready, *(doomed - stable if replacing else ())})
    replicas = [replica for replica in replicas if not move or replica.name != move.roleset.name]

    if shares:
        split = partitioned(service, replicas, shares, by_name)
        plan = plan_interchangeable(split.replicas, budget, budget.desired if replacing else 0)
        leaving = {each.name for each in plan.delete}
        going = [replica for replica in replicas if replica.name in leaving]
        coming = [lineage.known[name] for name in split.missing[: len(plan.create)]]
        coming += [lineage.update] * (len(plan.create) - len(coming))
        outdated -= {*split.held, move.roleset.name} if move else split.held
    elif rolling or (lineage.current is lineage.update and not outdated):
        plan = plan_interchangeable(replicas, budget, budget.desired if replacing else 0)
        going, coming = plan.delete, [lineage.update] * len(plan.create)
    else:
        going, coming = _surplus_in_proportion(replicas, budget), _missing(replicas, budget, lineage, status)
        # What a partition keeps comes first, or a pause would let the canaries outgrow it.
        owed = (Counter(lineage.shares) - running_revisions(rolesets)).elements()
        kept = [lineage.known[name] for name in owed if name != lineage.update.name][: len(coming)]
        coming[: len(kept)] = kept

    steps = ServiceSteps([by_name[each.name] for each in going], [(each, next(free)) for each in coming])
    if move and move.successor is None and coming:
        steps.succeeded = move.roleset.name
    elif move and (
        is_ready(move.successor)
        if move.successor
        else sum(not each.leaving for each in replicas) >= budget.desired
    ):
        steps.delete.append(move.roleset)
    if going and any(uses_spread(each.template.model.spec) for each in (lineage.current, lineage.update)):
        steps.ties = ties(replicas, going)
    if rolling:
        staying = outdated - {each.name for each in steps.delete} - (doomed if replacing else set())
        for roleset in (by_name[name] for name in sorted(staying) if not by_name[name].terminating):
            index = index_in(roleset.annotations, keys.ROLESET_INDEX)
            steps.retarget.append((roleset, next(free) if index is None else index))
    return steps


def _replica(
    roleset: Document, updated: bool, found_ready: bool, found_serving: bool, chosen: bool
) -> Replica:
    """Scaling a role up makes every RoleSet unready at once. A rollout must not take them all for free."""
    standing = summary_of(roleset.status)
    shielded = standing.resizing and not updated
    ready = not roleset.terminating and (standing.ready or found_ready or shielded)
    return Replica(
        roleset.name,
        updated,
        ready=ready,
        leaving=roleset.terminating,
        index=index_in(roleset.annotations, keys.ROLESET_INDEX),
        created=roleset.created,
        stuck=shielded or ("Placed", "False") in standing.conditions,
        chosen=chosen,
        lost_readiness=not (ready or roleset.terminating) and (standing.has_been_ready or found_serving),
    )


def free_indexes(rolesets: Sequence[Document]) -> Iterator[int]:
    taken = {index_in(roleset.annotations, keys.ROLESET_INDEX) for roleset in rolesets}
    yield from (index for index in count() if index not in taken)


def _share(desired: int, old: int, new: int) -> int:
    """The old revision's part of `desired`, with halves rounded up."""
    return (2 * old * desired + old + new) // (2 * (old + new)) if old + new else 0


def _missing(
    replicas: Sequence[Replica], budget: Budget, lineage: Revisions, status: StormServiceStatus
) -> list[Revision]:
    """The stored counts still include a RoleSet that was just lost, so it returns at its own revision."""
    live = [replica for replica in replicas if not replica.leaving]
    old = sum(not replica.updated for replica in live)
    counts = old, len(live) - old
    if (status.current_revision, status.update_revision) == (lineage.current.name, lineage.update.name):
        counts = status.current_replicas, status.updated_replicas
    missing = max(min(budget.desired - len(live), budget.ceiling - len(replicas)), 0)
    on_old = missing if lineage.rejected else min(max(_share(budget.desired, *counts) - old, 0), missing)
    return [lineage.current] * on_old + [lineage.update] * (missing - on_old)


def _surplus_in_proportion(replicas: Sequence[Replica], budget: Budget) -> list[Replica]:
    live = by_expendability(replica for replica in replicas if not replica.leaving)
    going = [replica for replica in live if not replica.ready][: max(len(live) - budget.desired, 0)]
    old = [replica for replica in live if replica.ready and not replica.updated]
    new = [replica for replica in live if replica.ready and replica.updated]
    if len(old) + len(new) > budget.desired:
        kept = _share(budget.desired, len(old), len(new))
        going += old[: len(old) - kept] + new[: len(new) - (budget.desired - kept)]
    return going
