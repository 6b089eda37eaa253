"""Scaling and rollout within a budget, for pods, PodSets and RoleSets alike.

Both planners look only at what exists now, so they can be run again after any step or crash.
`quota` is how many replicas the rollout may have reached: 0 only corrects the count.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec import Struct

from reconciler.api.models.budget import Budget
from reconciler.api.placement import Candidates


class Replica(Struct, frozen=True, gc=False):
    """A pod, PodSet or RoleSet, reduced to what scaling and rollouts need to know."""

    name: str
    updated: bool
    ready: bool
    # Being deleted, or finished. It counts toward the ceiling and nothing else.
    terminating: bool = False
    index: int | None = None
    created: str = ""
    # The scheduler has found no node for it.
    stuck: bool = False
    # Placement would rather lose it than its equals, for the sake of spread.
    chosen: bool = False
    # It has been ready and is not now, so it may serve again at any moment.
    lost_readiness: bool = False
    # Its pod-deletion-cost. Of replicas that are equally healthy, the lowest goes first.
    cost: int = 0
    # Its deletion has been decided before, and waits for its requests. It keeps its place in the line.
    draining: bool = False

    @property
    def has_been_ready(self) -> bool:
        return self.ready or self.lost_readiness


class ReplicaToCreate(Struct, frozen=True, gc=False):
    """A replica to create."""

    index: int | None = None
    surge: bool = False
    # The hash from which its peers spell its DNS name, where that is not the template's.
    address_hash: str = ""


@dataclass(frozen=True)
class Steps:
    """The replicas to delete and to create next."""

    delete: tuple[Replica, ...] = ()
    create: tuple[ReplicaToCreate, ...] = ()


def by_expendability(replicas: Iterable[Replica]) -> list[Replica]:
    """By health, then those that drain, then the cheapest, then the chosen, then the newest."""
    return sorted(
        replicas,
        key=lambda r: (unhealthiness(r), r.draining, -r.cost, r.chosen, r.created, r.index or 0, r.name),
        reverse=True,
    )


def unhealthiness(replica: Replica) -> tuple[bool, bool, bool]:
    """Highest for one that has never been ready, then for an unready one. Unschedulable ones lead each."""
    return not replica.has_been_ready, not replica.ready, replica.stuck


def ties(replicas: Sequence[Replica], going: Sequence[Replica]) -> tuple[Candidates, ...]:
    """The sets of like replicas of which only some go, where nothing but age says which."""
    alike: dict[object, list[str]] = defaultdict(list)
    for replica in by_expendability(replica for replica in replicas if not replica.terminating):
        alike[_kind(replica)].append(replica.name)
    counts = Counter(map(_kind, going))
    tied = (Candidates(counts[kind], tuple(names)) for kind, names in alike.items())
    return tuple(tie for tie in tied if 0 < tie.count < len(tie.candidates))


def _kind(replica: Replica) -> object:
    return replica.updated, unhealthiness(replica), replica.draining, replica.cost


class UnavailableBudget:
    """How many more outdated replicas may be taken down.

    The floor holds twice: for the ready replicas, and for those together with the outdated ones that have
    lost their readiness. Otherwise a stalled rollout would trade each that flaps for a broken one.
    """

    def __init__(self, replicas: Iterable[Replica], budget: Budget, indexed: bool = False) -> None:
        """With `indexed`, replicas that share an index count once."""
        ready, recoverable = set(), set()
        for replica in replicas:
            identity = replica.index if indexed and replica.index is not None else replica.name
            if replica.ready:
                ready.add(identity)
            elif replica.lost_readiness and not replica.updated:
                recoverable.add(identity)
        self._spare_ready = len(ready) - budget.floor
        self._spare = len(ready | recoverable) - budget.floor

    def take(self, replica: Replica) -> bool:
        if replica.has_been_ready and (self._spare <= 0 or (replica.ready and self._spare_ready <= 0)):
            return False
        self._spare -= replica.has_been_ready
        self._spare_ready -= replica.ready
        return True


def _is_settled(replicas: Sequence[Replica], budget: Budget, quota: int) -> bool:
    """The usual case, in which there is nothing to sort."""
    return quota <= len(replicas) == budget.desired and all(r.updated and not r.terminating for r in replicas)


def plan_interchangeable(replicas: Sequence[Replica], budget: Budget, quota: int) -> Steps:
    """For replicas without identity: stateless pods and RoleSets."""
    if _is_settled(replicas, budget, quota):
        return Steps()
    live = [replica for replica in replicas if not replica.terminating]
    old = by_expendability(replica for replica in live if not replica.updated)
    new = by_expendability(replica for replica in live if replica.updated)
    unavailable = UnavailableBudget(live, budget)
    delete = []

    old_may_stay = max(budget.desired - max(quota, len(new)), 0)
    while len(old) > old_may_stay and unavailable.take(old[0]):
        delete.append(old.pop(0))
    # An updated replica beyond the desired count is the surge, for as long as the ceiling allows.
    while len(new) > budget.desired or (new and not new[0].ready and len(old) + len(new) > budget.ceiling):
        delete.append(new.pop(0))

    wanted = max(budget.desired - len(old), quota) - len(new)
    count = min(wanted, budget.ceiling - len(replicas))
    create = (ReplicaToCreate(surge=len(old) + len(new) + n >= budget.desired) for n in range(count))
    return Steps(tuple(delete), tuple(create))


def plan_indexed(replicas: Sequence[Replica], budget: Budget, quota: int) -> Steps:
    """For stateful pods and PodSets. A replica without an index is outdated, and is replaced like one."""
    if _is_settled(replicas, budget, quota) and {r.index for r in replicas} == set(range(budget.desired)):
        return Steps()
    at: dict[int, list[Replica]] = defaultdict(list)
    delete, unindexed = [], []
    for replica in by_expendability(replica for replica in replicas if not replica.terminating):
        if replica.index is None:
            unindexed.append(replica)
        elif replica.index >= budget.desired:
            delete.append(replica)
        else:
            at[replica.index].append(replica)

    new: dict[int, Replica] = {}
    old: dict[int, Replica] = {}
    for index, sharing in at.items():
        for replica in sharing:
            (new if replica.updated else old)[index] = replica
        if index in new and index in old and (new[index].ready or not old[index].has_been_ready):
            del old[index]
        delete += [replica for replica in sharing if replica not in (new.get(index), old.get(index))]

    unavailable = UnavailableBudget((*new.values(), *old.values(), *unindexed), budget, indexed=True)
    headroom = budget.ceiling - len(replicas)

    for index in sorted(old.keys() & new.keys()):
        if quota and not old[index].ready and unavailable.take(old[index]):
            delete.append(old.pop(index))

    unindexed_may_stay = max(budget.desired - max(len(at), quota + len(old.keys() - new.keys())), 0)
    while len(unindexed) > unindexed_may_stay and unavailable.take(unindexed[0]):
        delete.append(unindexed.pop(0))

    empty = [index for index in range(budget.desired) if index not in at]
    plain = max(len(empty) - len(unindexed), 0)
    # An unindexed one's successor takes a turn only if it can start, or it would hold up those who can.
    filling = empty[: max(plain, min(quota - len(new), headroom))]
    create = [ReplicaToCreate(i, surge=n >= plain) for n, i in enumerate(filling[: max(headroom, 0)])]
    headroom -= len(filling)

    untouched = sorted(
        old.keys() - new.keys(), key=lambda i: (old[i].ready, old[i].has_been_ready, not old[i].draining, i)
    )
    for index in untouched[: max(quota - len(new) - len(filling), 0)]:
        if unavailable.take(old[index]):
            delete.append(old[index])
        elif headroom > 0:
            create.append(ReplicaToCreate(index, surge=True))
            headroom -= 1
    # A surge replica with nowhere to run gets its predecessor's capacity, if the floor can spare that.
    for index in sorted(old.keys() & new.keys()):
        if quota and new[index].stuck and unavailable.take(old[index]):
            delete.append(old[index])
    return Steps(tuple(delete), tuple(create))
