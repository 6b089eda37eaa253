"""A StormService's headless Service. Trouble with it is reported and stops nothing else."""

import math
import time

from reconciler.api.views import Document, View, as_json, decode_document
from reconciler.kube.errors import ApiError, KubeError, is_transient
from reconciler.kube.resources import SERVICES
from reconciler.render.service import headless_service, headless_spec
from reconciler.runtime.access.freeze import Frozen
from reconciler.runtime.access.writer import NameTaken, StaleCache
from reconciler.runtime.controllers.context import ReconcileContext, RequeueAfter

KIND = "StormService"
RETRY_SECONDS = 1.0
RECHECK_SECONDS = 30.0


class HeadlessService:
    """Creates and repairs one StormService's headless Service, and paces the attempts that fail."""

    def __init__(self, ctx: ReconcileContext, requeue_after: RequeueAfter) -> None:
        self._ctx, self._requeue_after = ctx, requeue_after
        self._not_before = 0.0
        # The UID of the foreign Service that has the name. No watch of ours reports when it goes.
        self._foreign_uid = ""

    async def sync(self, owner: View) -> None:
        if time.monotonic() >= self._not_before:
            self._not_before = await self._attempt(owner) + time.monotonic()
        if 0 < (wait := self._not_before - time.monotonic()) < math.inf:
            self._requeue_after(wait)

    async def _attempt(self, owner: View) -> float:
        """How long to wait before the next."""
        try:
            return 0 if await self._sync(owner) else RECHECK_SECONDS
        except Frozen:
            return 0
        except StaleCache:
            return RETRY_SECONDS
        except NameTaken as taken:
            if (taken.holder.owner_kind, taken.holder.owner_name) == (KIND, owner.name):
                return RETRY_SECONDS  # That of a deleted namesake, about to be collected.
            self._foreign_uid = taken.holder.uid
            self._warn(owner, f"Service {owner.name} is someone else's, so pods may have no DNS names")
            return RECHECK_SECONDS
        except KubeError as error:
            self._warn(owner, f"the headless Service was not synced: {error}")
            hopeless = isinstance(error, ApiError) and error.code == 422 and "metadata.name" in error.message
            return math.inf if hopeless else RETRY_SECONDS if is_transient(error) else RECHECK_SECONDS

    async def _sync(self, owner: View) -> bool:
        """False while a foreign Service has the name."""
        ctx = self._ctx
        present = next((each for each in ctx.caches.headless.of(owner) if each.name == owner.name), None)
        if present is None and self._foreign_uid:
            live = await ctx.verbs.find(SERVICES, owner.namespace, owner.name)
            if live and decode_document(live).uid == self._foreign_uid:
                return False
        self._foreign_uid = ""
        if present is None:
            await ctx.writer.create(SERVICES, headless_service(owner))
            ctx.events.normal(KIND, owner, "HeadlessServiceSynced", f"created Service {owner.name}")
        elif not present.terminating:
            await self._repair(owner, present)
        return True

    async def _repair(self, owner: View, present: Document) -> None:
        spec, wanted = as_json(present.spec), headless_spec(owner.name)
        drifted = {field: value for field, value in wanted.items() if spec.get(field) != value}
        if drifted.keys() & {"type", "clusterIP"}:
            # The address cannot be changed, so the Service is made again.
            await self._ctx.writer.delete(SERVICES, present)
        elif drifted:
            operations = [{"op": "add", "path": f"/spec/{key}", "value": wanted[key]} for key in drifted]
            await self._ctx.writer.edit(SERVICES, present, operations)
            self._ctx.events.normal(KIND, owner, "HeadlessServiceSynced", f"repaired Service {owner.name}")

    def _warn(self, owner: View, message: str) -> None:
        self._ctx.events.warning(KIND, owner, "HeadlessServiceUnavailable", message)
