"""A partitioned rollout: which RoleSets stay on an earlier revision."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from reconciler.api.models.parse import roleset_status
from reconciler.api.models.statuses import StormServiceStatus
from reconciler.api.views import Document, RevisionView
from reconciler.plan.conditions import Type
from reconciler.plan.rollout import Replica, by_expendability, unhealthiness
from reconciler.plan.stormservice.relocation import counted_rolesets, successors_of
from reconciler.plan.stormservice.revisions import Revisions, revisions_of, running_revisions
from reconciler.render.metadata import revision_of
from reconciler.render.specs import ValidServiceSpec


@dataclass(frozen=True)
class Partition:
    """How a partition divides a service's RoleSets."""

    # The names of those that stay.
    held: frozenset[str]
    # The revision of each that should stay and does not exist.
    missing: list[str]
    # For the planner: those that stay count as updated, and canaries that a scale-in leaves over do not.
    replicas: list[Replica]


def resolve_revisions(
    service: ValidServiceSpec,
    status: StormServiceStatus,
    update: RevisionView,
    stored: Sequence[RevisionView],
    rolesets: Sequence[Document],
    last: Revisions | None = None,
) -> Revisions:
    """The service's revisions with their shares. `last` is the previous result, which the status lags."""
    current, shares = status.current_revision, status.partitioned_replicas
    if last:
        current, shares = last.current.name, dict(last.shares)
    elif not shares and status.holds(Type.PARTITIONED):
        # A status without the counts, from an earlier release or CRD, names the one revision that is kept.
        shares = {current: service.partition}
    rolesets = counted_rolesets(rolesets)
    revisions = revisions_of(service.template, update, stored, rolesets, current, service.partitioned)
    return with_shares(service, revisions, rolesets, shares, status.replicas)


def with_shares(
    service: ValidServiceSpec,
    revisions: Revisions,
    rolesets: Sequence[Document],
    before: Mapping[str, int],
    existed: int,
) -> Revisions:
    """`revisions` with the partition divided among revisions. `before` divided it for `existed` RoleSets.

    A partition keeps what runs, whatever mix that is. Only a RoleSet that it kept is made again when lost,
    so no revision returns that a rollout has removed.
    """
    if not service.partitioned:
        return revisions
    update, current = revisions.update.name, revisions.current.name
    succeeded = successors_of(rolesets)
    running = running_revisions([each for each in rolesets if each.name not in succeeded])
    vacancies = max(service.budget.desired - running.total(), 0)
    kept = +Counter({name: count for name, count in before.items() if name in revisions.known})

    def in_order(counts: Counter[str]) -> list[str]:
        names = sorted(counts.keys() & revisions.known.keys(), key=lambda name: revisions.known[name].number)
        return [name for name in sorted(names, key=lambda name: name != current) for _ in range(counts[name])]

    others = [name for name in in_order(running - kept) if name != update]
    if kept:
        # After an undo the update revision is one that was kept, and the canaries go back to fill its share.
        running[update] = kept[update]
        spare = in_order(kept)[0]
        # A vacancy that a scale-out made is anyone's. One that the rollout made belongs to a canary.
        lost = [*in_order(kept - running), *[spare] * (service.budget.desired - existed)][:vacancies]
        shares = [*in_order(kept & running), *lost, *others]
    else:
        spare = others[0] if others else update if running else current
        shares = others
    shares = [*shares, *[spare] * service.partition][: service.partition]
    earlier = [name for name in shares if name != update]
    current = current if current in earlier else next(iter(earlier), spare)
    return replace(revisions, current=revisions.known[current], shares=Counter(shares))


def partitioned(
    service: ValidServiceSpec,
    replicas: Sequence[Replica],
    shares: Mapping[str, int],
    rolesets: Mapping[str, Document],
) -> Partition:
    """`shares` counts those to keep, by revision. A larger partition takes no canary back."""
    live = by_expendability(replica for replica in replicas if not replica.terminating)
    canaries = [replica for replica in live if revision_of(rolesets[replica.name]) not in shares]
    spec = service.template.model.spec
    key = next((each.key for each in (*spec.spread_policy, spec.topology_policy) if each), "")
    held: set[str] = set()
    missing: list[str] = []
    for revision, share in shares.items():
        old = [replica for replica in live if revision_of(rolesets[replica.name]) == revision]
        if (excess := len(old) - share) > 0:
            old = _in_turn(key, old, canaries, rolesets)[excess:]
        held.update(replica.name for replica in old)
        missing += [revision] * (share - len(old))
    new = [replica.name for replica in live if replica.updated and replica.name not in held]
    surplus = set(new[: max(len(new) + len(held) - service.budget.desired, 0)])
    changed = held | surplus
    planned = [structs.replace(r, updated=r.name in held) if r.name in changed else r for r in replicas]
    return Partition(frozenset(held), missing, planned)


def _in_turn(
    key: str, old: list[Replica], canaries: list[Replica], rolesets: Mapping[str, Document]
) -> list[Replica]:
    """The order in which they give way: the unready, placement's choice, then one from each domain."""

    def domain(replica: Replica) -> tuple[str, ...]:
        return tuple(roleset_status(rolesets[replica.name].status).placement.get(key, ()))

    taken, turns = Counter(map(domain, canaries)), {}
    for replica in old:
        taken[home := domain(replica)] += 1
        turns[replica.name] = taken[home]
    return sorted(
        old,
        key=lambda each: (unhealthiness(each), each.draining, -each.cost, each.chosen, -turns[each.name]),
        reverse=True,
    )
