"""One term of a shard: it watches its slots, queues the owners that changes concern, and reconciles them.

It keeps nothing that a restart could not rebuild from the API server.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import Any, Protocol

from reconciler.api.views import Document, PodView, View
from reconciler.kube.cache.workqueue import WorkQueue
from reconciler.kube.client import Client
from reconciler.kube.errors import KubeError
from reconciler.kube.events import Recorder
from reconciler.render.metadata import service_of
from reconciler.runtime.access.admission_check import AdmissionCheck
from reconciler.runtime.access.caches import Cache, Caches
from reconciler.runtime.access.dry_run import DryRunWriter
from reconciler.runtime.access.freeze import FreezeSwitch, Frozen
from reconciler.runtime.access.ownership import Ownership
from reconciler.runtime.access.pod_groups import PodGroups
from reconciler.runtime.access.slot_labeller import Labeller, slot_labels
from reconciler.runtime.access.writer import StaleCache, Writer, provided
from reconciler.runtime.config import Config
from reconciler.runtime.controllers import orphans
from reconciler.runtime.controllers.context import LookAgain, ReconcileContext
from reconciler.runtime.controllers.podset import PodSetReconciler
from reconciler.runtime.controllers.roleset.reconciler import RoleSetReconciler
from reconciler.runtime.controllers.stormservice.reconciler import ServiceReconciler
from reconciler.runtime.log_context import about
from reconciler.runtime.metrics.instruments import Histogram
from reconciler.runtime.placement.client import PlacementClient
from reconciler.runtime.placement.protocol import PlacementPort
from reconciler.runtime.shard.event_handlers import EventHandlers, Key
from reconciler.runtime.shard.fleet_metrics import MOVE_CAUSES, READY_BOUNDS, FleetMetrics
from reconciler.runtime.shard.restores import Restores
from reconciler.runtime.shard.rivals import Rivals

log = logging.getLogger(__name__)

WORKERS = 32
WORKERS_PER_SERVICE = 8
EVENT_SENDERS = 2
SWEEP_RETRY_SECONDS = 2.0


class Reconciler(Protocol):
    """Serves one object, for as long as that exists."""

    async def reconcile(self, owner: Document, /) -> None: ...

    def close(self) -> None: ...


_RECONCILERS: dict[str, Callable[[ReconcileContext, LookAgain], Reconciler]] = {
    "StormService": ServiceReconciler,
    "RoleSet": RoleSetReconciler,
    "PodSet": PodSetReconciler,
}


OUTCOMES = [(kind, result) for kind in _RECONCILERS for result in ("ok", "repeated", "error")]


@dataclass(frozen=True)
class Timings:
    """Like the outcomes, these outlast a term."""

    passes: dict[str, Histogram] = field(default_factory=lambda: {kind: Histogram() for kind in _RECONCILERS})
    to_ready: Histogram = field(default_factory=lambda: Histogram(READY_BOUNDS))
    moves: dict[str, int] = field(default_factory=lambda: dict.fromkeys(MOVE_CAUSES, 0))


class Manager:
    def __init__(
        self,
        config: Config,
        index: int,
        client: Client,
        placement: PlacementPort,
        outcomes: Counter[tuple[str, str]],
        timings: Timings | None = None,
    ) -> None:
        self._config, self._index, self._outcomes = config, index, outcomes
        self._timings = timings or Timings()
        self.fleet = FleetMetrics(self._timings.to_ready, self._timings.moves)
        self.queue: WorkQueue[Key] = WorkQueue(lane=self._service_of, lane_width=WORKERS_PER_SERVICE)
        self.caches = caches = Caches(client, config, index, self._on_change)
        self._triggers = triggers = EventHandlers(caches, self.queue)
        brake, events = FreezeSwitch(client, caches, config.namespace, triggers.everything), Recorder()
        writer = (DryRunWriter if config.dry_run else Writer)(client.raw, caches, brake)
        self._labeller = Labeller(client, writer, config.namespace)
        self.tools = ReconcileContext(
            config,
            client.raw,
            caches,
            writer,
            brake,
            events,
            AdmissionCheck(writer),
            Ownership(client.raw, caches, writer),
            PodGroups(client, caches, writer, events, triggers.everything),
            PlacementClient(placement, index, self.queue.add, triggers.outage),
            Random(),
        )
        self._restores = Restores(self.tools)
        self._rivals = Rivals(client, self.tools, self.queue, self.fleet.contested)
        # The watches that feed no cache.
        self.label_informers = (*brake.informers, self._rivals.informer)
        self._reconcilers: dict[Key, tuple[str, Reconciler]] = {}
        self.synced = False

    async def run(self) -> None:
        tools = self.tools
        async with asyncio.TaskGroup() as tasks:
            if self._config.dry_run:
                tasks.create_task(tools.events.rehearse(), name="events")
            else:
                await self._sweep()
                await self._rivals.start(tasks)
                tasks.create_task(self._labeller.run(watching=self._index == 0), name="labeller")
                for _ in range(EVENT_SENDERS):
                    tasks.create_task(tools.events.send(tools.verbs), name="events")
            await self.caches.start(tasks)
            await tools.brake.start(tasks)
            await tools.pod_groups.start(tasks)
            tasks.create_task(self.caches.watch_all_budgets(self._triggers.budget_owners), name="budgets")
            tasks.create_task(tools.placement.run(), name="placement link")
            for _ in range(WORKERS):
                tasks.create_task(self._work(), name="worker")
            self.synced = True

    def _service_of(self, key: Key) -> tuple[str, str]:
        kind, namespace, name = key
        view = None if kind == "StormService" else self.caches.owners[kind].get(namespace, name)
        return namespace, (service_of(view) if view else "") or name

    async def _sweep(self) -> None:
        while True:
            try:
                return await self._labeller.sweep()
            except KubeError as error:
                log.warning("looking for objects without a slot: %s", error)
                await asyncio.sleep(SWEEP_RETRY_SECONDS)

    def _on_change(self, cache: Cache[Any], old: View | None, new: View | None) -> None:
        caches = self.caches
        self.fleet.observe(caches, cache, old, new)
        if (
            new
            and not self._config.dry_run
            and not slot_labels(cache.resource, new).items() <= new.labels.items()
        ):
            self._labeller.offer(cache.resource, new)
        # A preview runs beside the rival, to show what would follow once that has stopped.
        if new and new.foreign_writes and not self._config.dry_run:
            self._rivals.observe(cache, old, new)
        if cache is caches.pods:
            self.tools.placement.saw_pod(int(new.version) if new else cache.informer.last_event)
        if isinstance(old, PodView) and isinstance(new, PodView) and _got_further(old, new):
            self.tools.writer.lull.disturb()
        if old and new and old.owner_uid != new.owner_uid and caches.has_owner(old):
            self.tools.ownership.shaken.add(old.owner_uid)
        if old and not new:
            self.tools.ownership.forget(old)
            if cache is caches.owners.get(cache.resource.kind):
                self._restores.gone(cache.resource.kind, old)
        self._triggers.changed(cache, old, new)

    async def _work(self) -> None:
        while True:
            key = await self.queue.get()
            started = time.monotonic()
            with about(*key):
                result = await self._attempt(key)
            self._timings.passes[key[0]].observe(time.monotonic() - started)
            self._outcomes[key[0], result] += 1
            (self.queue.succeeded if result == "ok" else self.queue.retry)(key)
            self.queue.done(key)
            # A pass that only reads the cache never yields, and the watches must not starve.
            await asyncio.sleep(0)

    async def _attempt(self, key: Key) -> str:
        """Whatever goes wrong with one object stays with that object."""
        try:
            await self._reconcile(key)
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
        return "ok"

    async def _reconcile(self, key: Key) -> None:
        kind, ownership = key[0], self.tools.ownership
        owner = self.caches.owners[kind].get(*key[1:])
        if owner and not self.caches.is_home(owner):
            owner = None  # The labeller is handing it to its own shard.
        self._triggers.passing(key, owner)
        alive = owner and not owner.terminating and not (kind == "PodSet" and owner.owner_kind == "RoleSet")
        if not alive:
            self._rivals.forget(key)
        elif owner and await self._rivals.holds(kind, owner):
            alive = False  # Afterwards it starts afresh, from whatever the rival has left.
        if (known := self._reconcilers.get(key)) and not (alive and owner and owner.uid == known[0]):
            self._reconcilers.pop(key)[1].close()
        if owner and owner.terminating:
            await ownership.tear_down(kind, owner)
        elif owner and alive and not ownership.is_settled(kind, owner):
            await ownership.settle(kind, owner)
        elif owner and alive:
            with provided(partial(self._rivals.check, kind, owner)):
                await self._serve(key, owner)

    async def _serve(self, key: Key, owner: Document) -> None:
        kind, tools = key[0], self.tools
        await orphans.adopt_cached(tools, kind, owner)
        if key not in self._reconcilers:
            await tools.ownership.recount(kind, owner)
            if delay := await self._restores.delay(kind, owner):
                self.queue.add_after(key, delay)
                return
            self._reconcilers[key] = owner.uid, _RECONCILERS[kind](tools, partial(self.queue.add_after, key))
        if kind == "RoleSet":
            await orphans.replace_podsets(tools, owner)
        await self._reconcilers[key][1].reconcile(owner)


def _got_further(old: PodView, new: PodView) -> bool:
    return old.phase == "Pending" and (old.node, old.phase) != (new.node, new.phase)
