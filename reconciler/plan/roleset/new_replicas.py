"""Naming the replicas that a plan creates, as many as one reconcile creates. The rest are counted."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from random import Random

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.models.specs import PodSetSpec
from reconciler.api.views import Document, View
from reconciler.plan.podset import MemberSteps
from reconciler.plan.random_names import RandomNames
from reconciler.plan.roleset.snapshot import Snapshot
from reconciler.plan.rollout import ReplicaToCreate
from reconciler.render import names, replicas
from reconciler.render.specs import ValidRole, ValidRoleSetSpec, read_podset

# A reconcile names and creates about this many pods at most, however many its RoleSet lacks.
PODS_PER_RECONCILE = 256


@dataclass(frozen=True)
class NewReplica:
    """Pods that are placed and created together: one direct pod, or the missing members of a PodSet."""

    role: ValidRole
    name: str
    index: int | None = None
    surge: bool = False
    # The indexes of the members to create. Empty for a direct pod.
    members: Sequence[int] = ()
    # The PodSet, if that exists.
    podset: Document | None = None
    address: replicas.Address | None = None

    @property
    def pod_names(self) -> list[str]:
        return [names.member_name(self.name, index) for index in self.members] or [self.name]

    def pods(self, roleset: Document, spec: ValidRoleSetSpec) -> Iterator[Json]:
        """Each is rendered when it is taken. Those of a PodSet that does not exist yet are only previews."""
        if not self.members:
            yield replicas.direct_pod(roleset, spec, self.role, self.name, self.index, self.address)
            return
        if self.podset:
            owner: View = self.podset
            podset_spec = read_podset(self.podset.spec)
        else:
            body = self.new_podset(roleset, spec)
            owner, podset_spec = replicas.preview(body), PodSetSpec.model_validate(body["spec"])
        outer, outgoing = replicas.outer_gangs(roleset, spec), keys.OUTGOING in roleset.annotations
        for index in self.members:
            yield replicas.member_pod(owner, podset_spec, index, outer, outgoing)

    def new_podset(self, roleset: Document, spec: ValidRoleSetSpec) -> Json:
        return replicas.podset(roleset, spec, self.role, self.name, self.index or 0, self.address)


@dataclass(frozen=True)
class Missing:
    """The pods that a RoleSet lacks."""

    named: Sequence[NewReplica] = ()
    # By role, how many more pods it needs to reach its desired size.
    unnamed: dict[str, int] = field(default_factory=dict)
    # Whether a later reconcile has more to create, be it only surge.
    more: bool = False


def repairs_of(spec: ValidRoleSetSpec, podsets: Iterable[tuple[Document, MemberSteps]]) -> list[NewReplica]:
    """The missing members of PodSets that exist."""
    return [
        NewReplica(spec.roles[each.labels[keys.ROLE_NAME]], each.name, members=steps.create, podset=each)
        for each, steps in podsets
        if steps.create
    ]


class NewReplicas:
    """The names of one RoleSet's next replicas."""

    def __init__(self, random: Random) -> None:
        self._random, self.names = random, RandomNames()

    def name(
        self,
        roleset: Document,
        snapshot: Snapshot,
        to_create: Sequence[tuple[ValidRole, ReplicaToCreate]],
        repairs: Sequence[NewReplica] = (),
        limit: float = math.inf,
    ) -> Missing:
        """Roles take turns, a replica each, until `limit` pods are named. `repairs` have a PodSet."""
        if not (to_create or repairs):
            self.names.keep_only(())
            return Missing()
        present = {view.name for view in snapshot.children}
        running = {view.name for view in snapshot.abandoned}
        running |= {pod.name for pod in snapshot.pods if pod.active}
        running |= {podset.name for podset in snapshot.podsets if not podset.terminating}
        queues: dict[str, deque[tuple[ValidRole, ReplicaToCreate]]] = defaultdict(deque)
        for entry in to_create:
            queues[entry[0].name].append(entry)
        self.names.keep_only(queues, present)
        unused = {
            role: self.names.of(role, partial(names.random_name, f"{roleset.name}-{role}", self._random))
            for role in queues
        }

        named, unnamed = _first_repairs(repairs, max(limit, PODS_PER_RECONCILE))
        turns, pods = list(queues), 0
        while turns and not (pods and pods >= limit):
            for role in turns:
                replica = _replica(roleset, *queues[role].popleft(), running, unused[role])
                # A reused name waits for its predecessor to vanish.
                if replica.name not in present:
                    named.append(replica)
                    pods += replica.role.size
            turns = [role for role in turns if queues[role]]
        more = bool(turns or unnamed)
        for role in turns:
            unnamed[role] += sum(each.size for each, new in queues[role] if not new.surge)
        return Missing(named, dict(+unnamed), more)


def _replica(
    roleset: Document, role: ValidRole, new: ReplicaToCreate, running: set[str], unused: Iterator[str]
) -> NewReplica:
    if new.index is None:
        return NewReplica(role, next(unused), surge=new.surge)
    spelt, members = new.address_hash or role.hash, range(role.size) if role.grouped else ()
    named = partial(names.replica_name, roleset.name, role.name, spelt, new.index, role.size)
    address = replicas.Address(spelt, named())
    name = named(running) if address.hostname in running else address.hostname
    return NewReplica(role, name, new.index, new.surge, members, address=address)


def _first_repairs(repairs: Sequence[NewReplica], limit: float) -> tuple[list[NewReplica], Counter[str]]:
    """The smallest, and a count of the rest. Each may have its own domain, so none stands for all."""
    named, unnamed, pods = list[NewReplica](), Counter[str](), 0
    for repair in sorted(repairs, key=lambda each: len(each.members)):
        if pods < limit:
            named.append(repair)
            pods += len(repair.members)
        else:
            unnamed[repair.role.name] += len(repair.members)
    return named, unnamed
