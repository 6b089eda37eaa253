"""Creating a RoleSet's missing replicas: naming them, pinning them, and backing off when that fails."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

from reconciler.api.models import PodSetSpec
from reconciler.api.pins import Pin
from reconciler.api.views import Document, decode_document
from reconciler.kube.errors import KubeError
from reconciler.kube.resources import PODS, PODSETS
from reconciler.plan.group import Snapshot
from reconciler.plan.rollout import Opening
from reconciler.render import names, replicas
from reconciler.render.affinity import pinned
from reconciler.render.blueprint import Blueprint, Role
from reconciler.runtime.backoff import Backoff
from reconciler.runtime.batches import slow_start, together
from reconciler.runtime.demand import NewReplica
from reconciler.runtime.members import Members, announce
from reconciler.runtime.tools import LookAgain, Tools
from reconciler.runtime.writer import NameTaken, Outdated


class Creation:
    def __init__(self, tools: Tools, look_again: LookAgain) -> None:
        self._tools, self._look_again = tools, look_again
        # By role. A name is kept until its pod exists, so that a repeated create cannot make a second.
        self._names: dict[str, list[str]] = defaultdict(list)
        self.backoffs: dict[str, Backoff] = defaultdict(Backoff)

    def render(
        self,
        roleset: Document,
        blueprint: Blueprint,
        seen: Snapshot,
        openings: Sequence[tuple[Role, Opening]],
    ) -> list[NewReplica]:
        present = {view.name: view for view in (*seen.pods, *seen.podsets)}
        running = {
            name
            for name, view in present.items()
            if not view.terminating and not getattr(view, "finished", False)
        }
        unused = {
            role: [name for name in chosen if name not in present] for role, chosen in self._names.items()
        }
        self._names.clear()
        new = []
        for role, opening in openings:
            if opening.index is None:
                spare = unused.get(role.name)
                name = (
                    spare.pop(0)
                    if spare
                    else names.random_name(f"{roleset.name}-{role.name}", self._tools.random)
                )
                self._names[role.name].append(name)
            else:
                name = names.replica_name(
                    roleset.name, role.name, role.hash, opening.index, role.size, running
                )
            # A reused name waits for its predecessor to vanish.
            if name not in present:
                new.append(_replica(roleset, blueprint, role, name, opening))
        return new

    def due(self, wanted: list[NewReplica], whole: bool) -> list[NewReplica]:
        """Those not backing off. With `whole`, one role's pause holds all, so no partial group takes room."""
        pauses = {
            replica.role: pause for replica in wanted if (pause := self.backoffs[replica.role].remaining)
        }
        if pauses:
            self._look_again(min(pauses.values()))
        return [] if whole and pauses else [replica for replica in wanted if replica.role not in pauses]

    def refusal(self, wanted: Sequence[NewReplica]) -> str:
        """Why a role that still lacks replicas did not get them."""
        roles = dict.fromkeys(replica.role for replica in wanted)
        return next((f"role {role}: {why}" for role in roles if (why := self.backoffs[role].refusal)), "")

    async def create(
        self,
        roleset: Document,
        blueprint: Blueprint,
        wanted: Sequence[NewReplica],
        pins: Mapping[str, Pin] | None,
    ) -> None:
        """`pins` is None for a group that is not planned. A refusal stops its own role only."""
        by_role = defaultdict(list)
        for replica in wanted:
            if pins is None or all(pod["metadata"]["name"] in pins for pod in replica.pods):
                by_role[replica.role].append(replica)
        one = partial(self._create, roleset, blueprint, pins or {})

        async def fill(role: str) -> None:
            try:
                await slow_start(
                    by_role[role], one, partial(self._tools.caches.rolesets.is_unchanged, roleset)
                )
            except KubeError as error:
                self.backoffs[role].fail(str(error))
                self._look_again(self.backoffs[role].remaining)
                if isinstance(error, NameTaken) and error.holder.name in self._names[role]:
                    self._names[role].remove(error.holder.name)
            else:
                self.backoffs[role].refusal = ""

        await together(*map(fill, by_role))

    async def _create(
        self, roleset: Document, blueprint: Blueprint, pins: Mapping[str, Pin], replica: NewReplica
    ) -> None:
        tools, pods = self._tools, replica.pods
        podset = tools.caches.podsets.get(roleset.namespace, replica.name)
        if replica.podset:
            podset = decode_document(await tools.writer.create(PODSETS, replica.podset))
            if podset.generation > 1 or podset.terminating or tools.caches.pods.of(podset):
                raise Outdated(f"PodSet {podset.name} was there already")
            members = Members(tools, podset, [], replicas.outer_gangs(roleset, blueprint))
            await members.sync_pod_group()
            pods = members.missing
        placed = [pinned(pod, pins.get(pod["metadata"]["name"])) for pod in pods]
        try:
            await slow_start(placed, partial(tools.writer.create, PODS), lambda: True)
        except KubeError as error:
            if podset:
                tools.events.warning("PodSet", podset, "ReconcileError", str(error))
            raise
        if podset:
            announce(tools, podset, pods)
        elif replica.name in self._names[replica.role]:
            self._names[replica.role].remove(replica.name)


def _replica(roleset: Document, blueprint: Blueprint, role: Role, name: str, opening: Opening) -> NewReplica:
    if not role.grouped:
        pod = replicas.direct_pod(roleset, blueprint, role, name, opening.index)
        return NewReplica(role.name, name, [pod], surge=opening.surge)
    body = replicas.podset(roleset, blueprint, role, name, opening.index or 0)
    owner, spec = replicas.preview(body), PodSetSpec.model_validate(body["spec"])
    outer = replicas.outer_gangs(roleset, blueprint)
    pods = [replicas.member_pod(owner, spec, index, outer) for index in range(role.size)]
    return NewReplica(role.name, name, pods, body, opening.surge)
