"""From a plan's openings to named replicas, as many as one pass creates. The rest are only counted."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.models.specs import PodSetSpec
from reconciler.api.views import Document, View
from reconciler.plan.roleset.plan import Snapshot
from reconciler.plan.rollout import ReplicaToCreate
from reconciler.render import names, replicas
from reconciler.render.specs import ValidRole, ValidRoleSetSpec, read_podset

# A pass names and creates about this many pods at most, however many its RoleSet lacks.
PODS_PER_PASS = 256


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

    def pods(self, roleset: Document, blueprint: ValidRoleSetSpec) -> Iterator[Json]:
        """Each is rendered when it is taken. Those of a PodSet that does not exist yet are only previews."""
        if not self.members:
            yield replicas.direct_pod(roleset, blueprint, self.role, self.name, self.index, self.address)
            return
        if self.podset:
            owner: View = self.podset
            spec = read_podset(self.podset.spec)
        else:
            body = self.new_podset(roleset, blueprint)
            owner, spec = replicas.preview(body), PodSetSpec.model_validate(body["spec"])
        outer, outgoing = replicas.outer_gangs(roleset, blueprint), keys.OUTGOING in roleset.annotations
        for index in self.members:
            yield replicas.member_pod(owner, spec, index, outer, outgoing)

    def new_podset(self, roleset: Document, blueprint: ValidRoleSetSpec) -> Json:
        return replicas.podset(roleset, blueprint, self.role, self.name, self.index or 0, self.address)


@dataclass(frozen=True)
class Missing:
    """The pods that a RoleSet lacks."""

    named: list[NewReplica]
    # By role, how many more pods it needs to reach its desired size.
    unnamed: dict[str, int]
    # Whether a later pass has more to create, be it only surge.
    more: bool = False


class NewReplicas:
    """The names of one RoleSet's next replicas."""

    def __init__(self, random: Random) -> None:
        self._random = random
        # By role. A name is kept until its pod exists, so that a repeated create cannot make a second.
        self._names: dict[str, list[str]] = {}

    def name(
        self,
        roleset: Document,
        seen: Snapshot,
        openings: Sequence[tuple[ValidRole, ReplicaToCreate]],
        repairs: Sequence[NewReplica] = (),
        limit: float = math.inf,
    ) -> Missing:
        """Roles take turns, a replica each, until `limit` pods are named. `repairs` have a PodSet."""
        if not (openings or repairs):
            self._names.clear()
            return Missing([], {})
        present = {view.name for view in (*seen.pods, *seen.podsets)}
        running = {view.name for view in seen.abandoned}
        running |= {pod.name for pod in seen.pods if pod.active}
        running |= {podset.name for podset in seen.podsets if not podset.terminating}
        queues: dict[str, deque[tuple[ValidRole, ReplicaToCreate]]] = defaultdict(deque)
        for entry in openings:
            queues[entry[0].name].append(entry)
        self._names = {
            role: [each for each in self._names.get(role, ()) if each not in present] for role in queues
        }
        unused = {role: iter(list(chosen)) for role, chosen in self._names.items()}

        named, unnamed = _first_repairs(repairs, max(limit, PODS_PER_PASS))
        turns, pods = list(queues), 0
        while turns and not (pods and pods >= limit):
            for role in turns:
                replica = self._replica(roleset, *queues[role].popleft(), running, unused[role])
                # A reused name waits for its predecessor to vanish.
                if replica.name not in present:
                    named.append(replica)
                    pods += replica.role.size
            turns = [role for role in turns if queues[role]]
        more = bool(turns or unnamed)
        for role in turns:
            unnamed[role] += sum(each.size for each, opening in queues[role] if not opening.surge)
        return Missing(named, dict(+unnamed), more)

    def retire(self, role: str, name: str) -> None:
        """The name has been used, by us or by someone else."""
        if name in self._names.get(role, ()):
            self._names[role].remove(name)

    def _replica(
        self,
        roleset: Document,
        role: ValidRole,
        opening: ReplicaToCreate,
        running: set[str],
        unused: Iterator[str],
    ) -> NewReplica:
        if opening.index is None:
            if not (name := next(unused, "")):
                name = names.random_name(f"{roleset.name}-{role.name}", self._random)
                self._names[role.name].append(name)
            return NewReplica(role, name, surge=opening.surge)
        spelt, members = opening.address_hash or role.hash, range(role.size) if role.grouped else ()
        named = partial(names.replica_name, roleset.name, role.name, spelt, opening.index, role.size)
        address = replicas.Address(spelt, named())
        name = named(running) if address.hostname in running else address.hostname
        return NewReplica(role, name, opening.index, opening.surge, members, address=address)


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
