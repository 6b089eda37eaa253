"""Creating a RoleSet's missing replicas: naming them, pinning them, and backing off when that fails."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from reconciler.api.pins import Pin
from reconciler.api.views import decode_document
from reconciler.kube.errors import KubeError
from reconciler.kube.resources import PODSETS
from reconciler.plan.roleset.new_pods import PodFinisher
from reconciler.plan.roleset.new_replicas import NewReplica, NewReplicas
from reconciler.plan.roleset.snapshot import ObservedRoleSet
from reconciler.plan.roleset.status import may_serve
from reconciler.runtime.access.backoff import RoleBackoffs
from reconciler.runtime.access.parallel import gather_all, slow_start
from reconciler.runtime.access.writer import NameTaken, StaleCache
from reconciler.runtime.controllers.context import ReconcileContext, RequeueAfter
from reconciler.runtime.controllers.podset import create_members, create_pod, sync_pod_group


class ReplicaCreator:
    """Creates one RoleSet's replicas, and keeps their names and each role's backoff between reconciles."""

    def __init__(self, ctx: ReconcileContext, requeue_after: RequeueAfter) -> None:
        self._ctx, self._requeue_after = ctx, requeue_after
        self.new_replicas = NewReplicas(ctx.random)
        self.backoffs = RoleBackoffs()

    async def create(
        self, observed: ObservedRoleSet, wanted: Sequence[NewReplica], pins: Mapping[str, Pin] | None
    ) -> None:
        """`pins` is None for a group that is not planned. A refusal stops its own role only."""
        by_role, backoffs = defaultdict(list), self.backoffs.by_role
        for replica in wanted:
            if pins is None or all(name in pins for name in replica.pod_names):
                by_role[replica.role.name].append(replica)
        if not by_role:
            return
        due = [replica for replicas in by_role.values() for replica in replicas]
        one = partial(self._create, observed, PodFinisher(observed, due, pins or {}))
        unchanged = partial(self._ctx.caches.rolesets.is_unchanged, observed.roleset)

        async def fill(role: str) -> None:
            try:
                await slow_start(by_role[role], one, unchanged)
            except KubeError as error:
                backoffs[role].fail(str(error))
                self._requeue_after(backoffs[role].remaining)
                if isinstance(error, NameTaken):
                    self.new_replicas.names.retire(role, error.holder.name)
            else:
                backoffs[role].refusal = ""

        # The other roles of a new group would only hold capacity beside one that is refused again.
        new = pins is not None and not may_serve(observed.roleset, observed.spec, observed.snapshot)
        refused = [role for role in by_role if new and backoffs[role].refusal]
        await gather_all(*map(fill, refused))
        if not any(backoffs[role].refusal for role in refused):
            await gather_all(*(fill(role) for role in by_role if role not in refused))

    async def _create(self, observed: ObservedRoleSet, finisher: PodFinisher, replica: NewReplica) -> None:
        ctx, roleset, spec, podset = self._ctx, observed.roleset, observed.spec, replica.podset
        if replica.members and podset is None:
            podset = decode_document(await ctx.writer.create(PODSETS, replica.new_podset(roleset, spec)))
            if podset.generation > 1 or podset.terminating or ctx.caches.pods.of(podset):
                raise StaleCache(f"PodSet {podset.name} was there already")
            await sync_pod_group(ctx, podset)
            replica = replace(replica, podset=podset)
        pods = replica.pods(roleset, spec)
        placed = [finisher.finish(replica.role, pod) for pod in pods]
        if podset:
            await create_members(ctx, podset, placed)
        else:
            await create_pod(ctx, placed[0])
            self.new_replicas.names.retire(replica.role.name, replica.name)
