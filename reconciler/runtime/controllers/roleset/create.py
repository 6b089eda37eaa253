"""Creating a RoleSet's missing replicas: pinning them, and backing off when that fails."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from reconciler.api.pins import Pin
from reconciler.api.views import Document, decode_document
from reconciler.kube.errors import KubeError
from reconciler.kube.resources import PODS, PODSETS
from reconciler.plan.roleset.new_replicas import Missing, NewReplica, NewReplicas
from reconciler.render.affinity import pinned
from reconciler.render.specs import ValidRoleSetSpec
from reconciler.runtime.access.backoff import Backoff
from reconciler.runtime.access.parallel import gather_all, slow_start
from reconciler.runtime.access.writer import NameTaken, StaleCache
from reconciler.runtime.controllers.context import LookAgain, ReconcileContext
from reconciler.runtime.controllers.podset import Members, announce


class Creation:
    def __init__(self, tools: ReconcileContext, look_again: LookAgain) -> None:
        self._tools, self._look_again = tools, look_again
        self.openings = NewReplicas(tools.random)
        self.backoffs: dict[str, Backoff] = defaultdict(Backoff)

    def due(self, missing: Missing, whole: bool) -> Missing:
        """Those not backing off. With `whole`, one role's pause holds all, so no partial group takes room."""
        roles = {replica.role.name for replica in missing.named}
        if not (pauses := {role: pause for role in roles if (pause := self.backoffs[role].remaining)}):
            return missing
        self._look_again(min(pauses.values()))
        named = [] if whole else [replica for replica in missing.named if replica.role.name not in pauses]
        return Missing(named, {}, more=missing.more and bool(named))

    def refusal(self, wanted: Sequence[NewReplica]) -> str:
        """Why a role that still lacks replicas did not get them."""
        roles = dict.fromkeys(replica.role.name for replica in wanted)
        return next((f"role {role}: {why}" for role in roles if (why := self.backoffs[role].refusal)), "")

    async def create(
        self,
        roleset: Document,
        blueprint: ValidRoleSetSpec,
        wanted: Sequence[NewReplica],
        pins: Mapping[str, Pin] | None,
    ) -> None:
        """`pins` is None for a group that is not planned. A refusal stops its own role only."""
        by_role = defaultdict(list)
        for replica in wanted:
            if pins is None or all(name in pins for name in replica.pod_names):
                by_role[replica.role.name].append(replica)
        one = partial(self._create, roleset, blueprint, pins or {})

        async def fill(role: str) -> None:
            try:
                await slow_start(
                    by_role[role], one, partial(self._tools.caches.rolesets.is_unchanged, roleset)
                )
            except KubeError as error:
                self.backoffs[role].fail(str(error))
                self._look_again(self.backoffs[role].remaining)
                if isinstance(error, NameTaken):
                    self.openings.retire(role, error.holder.name)
            else:
                self.backoffs[role].refusal = ""

        await gather_all(*map(fill, by_role))

    async def _create(
        self, roleset: Document, blueprint: ValidRoleSetSpec, pins: Mapping[str, Pin], replica: NewReplica
    ) -> None:
        tools, podset = self._tools, replica.podset
        if replica.members and podset is None:
            podset = decode_document(
                await tools.writer.create(PODSETS, replica.new_podset(roleset, blueprint))
            )
            if podset.generation > 1 or podset.terminating or tools.caches.pods.of(podset):
                raise StaleCache(f"PodSet {podset.name} was there already")
            await Members(tools, podset, []).sync_pod_group()
            replica = replace(replica, podset=podset)
        pods = list(replica.pods(roleset, blueprint))
        placed = [pinned(pod, pins.get(pod["metadata"]["name"]), replica.role.nesting) for pod in pods]
        try:
            await slow_start(placed, partial(tools.writer.create, PODS), lambda: True)
        except KubeError as error:
            if podset:
                tools.events.warning("PodSet", podset, "ReconcileError", str(error))
            raise
        if podset:
            announce(tools, podset, pods)
        else:
            self.openings.retire(replica.role.name, replica.name)
