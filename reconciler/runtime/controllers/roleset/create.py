"""Creating a RoleSet's missing replicas: naming them, pinning them, and backing off when that fails."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from reconciler.api.pins import Pin
from reconciler.api.views import decode_document
from reconciler.kube.errors import KubeError
from reconciler.kube.resources import PODS, PODSETS
from reconciler.plan.roleset.new_replicas import Missing, NewReplica, NewReplicas
from reconciler.plan.roleset.snapshot import ObservedRoleSet
from reconciler.render.affinity import pinned
from reconciler.runtime.access.backoff import Backoff
from reconciler.runtime.access.parallel import gather_all, slow_start
from reconciler.runtime.access.writer import NameTaken, StaleCache
from reconciler.runtime.controllers.context import ReconcileContext, RequeueAfter
from reconciler.runtime.controllers.podset import create_members, sync_pod_group


class ReplicaCreator:
    """Creates one RoleSet's replicas, and keeps their names and each role's backoff between reconciles."""

    def __init__(self, ctx: ReconcileContext, requeue_after: RequeueAfter) -> None:
        self._ctx, self._requeue_after = ctx, requeue_after
        self.new_replicas = NewReplicas(ctx.random)
        self.backoffs: dict[str, Backoff] = defaultdict(Backoff)

    def due(self, missing: Missing, whole: bool) -> Missing:
        """The replicas of roles that are not backing off.

        With `whole`, one role's pause holds all, so that no partial group takes capacity.
        """
        roles = {replica.role.name for replica in missing.named}
        if not (pauses := {role: pause for role in roles if (pause := self.backoffs[role].remaining)}):
            return missing
        self._requeue_after(min(pauses.values()))
        named = [] if whole else [replica for replica in missing.named if replica.role.name not in pauses]
        return Missing(named, more=missing.more and bool(named))

    def refusal(self, wanted: Sequence[NewReplica]) -> str:
        """Why a role that still lacks replicas did not get them."""
        roles = dict.fromkeys(replica.role.name for replica in wanted)
        return next((f"role {role}: {why}" for role in roles if (why := self.backoffs[role].refusal)), "")

    async def create(
        self, observed: ObservedRoleSet, wanted: Sequence[NewReplica], pins: Mapping[str, Pin] | None
    ) -> None:
        """`pins` is None for a group that is not planned. A refusal stops its own role only."""
        by_role = defaultdict(list)
        for replica in wanted:
            if pins is None or all(name in pins for name in replica.pod_names):
                by_role[replica.role.name].append(replica)
        one = partial(self._create, observed, pins or {})
        unchanged = partial(self._ctx.caches.rolesets.is_unchanged, observed.roleset)

        async def fill(role: str) -> None:
            try:
                await slow_start(by_role[role], one, unchanged)
            except KubeError as error:
                self.backoffs[role].fail(str(error))
                self._requeue_after(self.backoffs[role].remaining)
                if isinstance(error, NameTaken):
                    self.new_replicas.names.retire(role, error.holder.name)
            else:
                self.backoffs[role].refusal = ""

        await gather_all(*map(fill, by_role))

    async def _create(self, observed: ObservedRoleSet, pins: Mapping[str, Pin], replica: NewReplica) -> None:
        ctx, roleset, spec, podset = self._ctx, observed.roleset, observed.spec, replica.podset
        if replica.members and podset is None:
            podset = decode_document(await ctx.writer.create(PODSETS, replica.new_podset(roleset, spec)))
            if podset.generation > 1 or podset.terminating or ctx.caches.pods.of(podset):
                raise StaleCache(f"PodSet {podset.name} was there already")
            await sync_pod_group(ctx, podset)
            replica = replace(replica, podset=podset)
        pods = replica.pods(roleset, spec)
        placed = [pinned(pod, pins.get(pod["metadata"]["name"]), replica.role.nesting) for pod in pods]
        if podset:
            await create_members(ctx, podset, placed)
        else:
            await ctx.writer.create(PODS, placed[0])
            self.new_replicas.names.retire(replica.role.name, replica.name)
