"""The workers of a shard, which take keys from its queue and run each owner's reconciler."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from reconciler.api.views import Document, View
from reconciler.kube.cache.workqueue import WorkQueue
from reconciler.kube.errors import KubeError
from reconciler.runtime.access.caches import Cache
from reconciler.runtime.access.finalizers import Finalizers
from reconciler.runtime.access.freeze import Frozen
from reconciler.runtime.access.writer import StaleCache, checking_writes
from reconciler.runtime.controllers import orphans
from reconciler.runtime.controllers.context import Outcome, ReconcileContext, RequeueAfter
from reconciler.runtime.controllers.drain import drain_before_teardown
from reconciler.runtime.controllers.podset import PodSetReconciler
from reconciler.runtime.controllers.roleset.reconciler import RoleSetReconciler
from reconciler.runtime.controllers.stormservice.reconciler import ServiceReconciler
from reconciler.runtime.log_context import about
from reconciler.runtime.shard.event_handlers import EventHandlers, OwnerKey
from reconciler.runtime.shard.fleet_metrics import ShardInstruments
from reconciler.runtime.shard.restores import Restores
from reconciler.runtime.shard.rivals import Rivals

log = logging.getLogger(__name__)


class Reconciler(Protocol):
    """The reconciler of one object, which is kept for as long as that object exists."""

    async def reconcile(self, owner: Document, /) -> Outcome | None: ...

    def close(self) -> None: ...


_RECONCILERS: dict[str, Callable[[ReconcileContext, RequeueAfter], Reconciler]] = {
    "StormService": ServiceReconciler,
    "RoleSet": RoleSetReconciler,
    "PodSet": PodSetReconciler,
}


class Workers:
    """Takes each queued owner through teardown, settling or its reconciler, and requeues it on failure."""

    def __init__(
        self,
        context: ReconcileContext,
        queue: WorkQueue[OwnerKey],
        handlers: EventHandlers,
        rivals: Rivals,
        instruments: ShardInstruments,
    ) -> None:
        self._context, self._queue, self._handlers = context, queue, handlers
        self._rivals, self._instruments, self._restores = rivals, instruments, Restores(context)
        self._finalizers = Finalizers(
            context.verbs, context.caches, context.writer, context.ownership, queue.add_after
        )
        # Each with the UID of the object that it was made for.
        self._reconcilers: dict[OwnerKey, tuple[str, Reconciler]] = {}
        # The UIDs of the terminating owners of whose end placement has been told.
        self._disowned: set[str] = set()

    def forget(self, cache: Cache[Any], gone: View) -> None:
        """Drops what is remembered of an object that has left `cache`."""
        self._context.ownership.unconfirmed.discard(gone.uid)
        self._finalizers.forget(gone)
        self._disowned.discard(gone.uid)
        if cache is self._context.caches.owners.get(cache.resource.kind):
            self._restores.gone(cache.resource.kind, gone)
            self._context.events.forget(gone)

    async def work(self) -> None:
        """The loop of one worker. Any number may run at once."""
        while True:
            key = await self._queue.get()
            started = time.monotonic()
            with about(*key):
                result = await self._attempt(key)
            self._instruments.durations.labels(key[0]).observe(time.monotonic() - started)
            self._instruments.reconciles.labels(key[0], result).inc()
            (self._queue.succeeded if result == "ok" else self._queue.retry)(key)
            self._queue.done(key)
            # A reconcile that only reads the cache never yields, and the watches must not starve.
            await asyncio.sleep(0)

    async def _attempt(self, key: OwnerKey) -> str:
        """Whatever goes wrong with one object stays with that object."""
        outcome = None
        try:
            outcome = await self._reconcile(key)
        except Frozen:
            log.debug("%s %s/%s is frozen", *key)
        except StaleCache as why:
            log.debug("repeating %s %s/%s: %s", *key, why)
            return "repeated"
        except KubeError as error:
            log.warning("%s %s/%s: %s", *key, error)
            return "error"
        except Exception:
            log.exception("%s %s/%s", *key)
            return "error"
        finally:
            self._handlers.reconcile_ended(key, outcome)
        return "ok"

    async def _reconcile(self, key: OwnerKey) -> Outcome | None:
        kind, caches, ownership = key[0], self._context.caches, self._context.ownership
        owner = caches.owners[kind].get(*key[1:])
        if owner and not caches.is_home(owner):
            owner = None  # The labeller is handing it to its own shard.
        self._handlers.reconcile_started(key, owner)
        alive = owner and not owner.terminating and not (kind == "PodSet" and owner.owner_kind == "RoleSet")
        if not alive:
            self._rivals.forget(key)
        elif owner and await self._rivals.holds(kind, owner):
            alive = False  # Afterwards it starts afresh, from whatever the rival has left.
        if (known := self._reconcilers.get(key)) and not (alive and owner and owner.uid == known[0]):
            self._reconcilers.pop(key)[1].close()
        if owner and owner.terminating:
            self._disown(kind, owner, reconciled=known is not None and known[0] == owner.uid)
            if delay := await drain_before_teardown(self._context, kind, owner):
                self._queue.add_after(key, delay)
            else:
                await self._finalizers.tear_down(kind, owner)
        elif owner and alive and not ownership.is_settled(kind, owner):
            await ownership.settle(kind, owner)
        elif owner and alive:
            with checking_writes(partial(self._rivals.check, kind, owner)):
                return await self._reconcile_live(key, owner)
        return None

    def _disown(self, kind: str, owner: Document, reconciled: bool) -> None:
        """Placement would go on making room for a group that was deleted while its shard was down."""
        if kind != "PodSet" and owner.uid not in self._disowned:
            self._disowned.add(owner.uid)
            if not reconciled:
                self._context.placement.disown(owner.uid)

    async def _reconcile_live(self, key: OwnerKey, owner: Document) -> Outcome | None:
        kind, context = key[0], self._context
        await orphans.adopt_cached(context, kind, owner)
        if key not in self._reconcilers:
            await context.ownership.recount(kind, owner)
            if delay := await self._restores.delay(kind, owner):
                self._queue.add_after(key, delay)
                return None
            requeue_after = partial(self._queue.add_after, key)
            self._reconcilers[key] = owner.uid, _RECONCILERS[kind](context, requeue_after)
        if kind == "RoleSet":
            await orphans.replace_podsets(context, owner)
        return await self._reconcilers[key][1].reconcile(owner)
