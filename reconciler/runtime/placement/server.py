"""One term of the placement actor: it watches the whole cluster into the engine, and answers the shards.

It writes nothing and stores nothing. A new one rebuilds from its watches and the shards' requests.
"""

import asyncio
import contextlib
import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec import MsgspecError, Raw, msgpack
from prometheus_client import Metric

from reconciler.api import cluster_views as views
from reconciler.api.errors import one_line
from reconciler.api.outage import Outage
from reconciler.api.placement import (
    BATCH_PODS,
    Decision,
    GroupRequest,
    RebalanceRequest,
    Relocation,
    ScaleInRequest,
)
from reconciler.api.views import decode_view
from reconciler.kube import resources
from reconciler.kube.cache.informer import Informer
from reconciler.kube.cache.store import Store
from reconciler.kube.client import Client
from reconciler.kube.resources import Resource
from reconciler.placement.cluster.node_health import NodeHealth
from reconciler.placement.cycle.delegation import Deferrals
from reconciler.placement.engine import Engine
from reconciler.runtime.config import Config
from reconciler.runtime.log_context import about
from reconciler.runtime.placement.metrics import PlacementMetrics, Work
from reconciler.runtime.placement.protocol import (
    PlacementAnswer,
    PlacementCall,
    PlacementUnavailable,
    is_repair,
)

log = logging.getLogger(__name__)

GATHER_SECONDS = 0.005
TICK_SECONDS = 0.05
POLL_SECONDS = 10.0
CATCH_UP_SECONDS = 5.0
# A restarted shard asks again for every group that still exists. The others are dropped after this.
ORPHAN_SECONDS = 120.0

_WATCHED: dict[Resource, Callable[[bytes | Raw], views.ClusterView]] = {
    resources.NODES: views.decode_node,
    resources.PODS: views.decode_cluster_pod,
    resources.CLAIMS: views.decode_claim,
    resources.VOLUMES: views.decode_volume,
    resources.PRIORITY_CLASSES: views.decode_priority_class,
    resources.RUNTIME_CLASSES: views.decode_runtime_class,
}


def _decode(
    kind: str, decode: Callable[[bytes | Raw], views.ClusterView], raw: bytes | Raw
) -> views.ClusterView:
    """Anyone can create a pod, so one that cannot be read becomes a bare view, kept from the engine."""
    try:
        return decode(raw)
    except (ValueError, ArithmeticError, MsgspecError) as error:
        known = decode_view(raw)
        with about(kind, known.namespace, known.name):
            log.warning(
                "leaving %s/%s out of placement: %s", known.namespace, known.name, one_line(error)[:200]
            )
        return views.ClusterView(known.namespace, known.name, known.uid, known.version)


def _log_fault(request: GroupRequest, error: Exception) -> None:
    with about("RoleSet", request.namespace, request.name):
        log.error("placing RoleSet %s/%s", request.namespace, request.name, exc_info=error)


@dataclass
class _Mailbox:
    incarnation: str = ""
    woken: set[str] = field(default_factory=set)
    news: int = 0
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def post(self) -> None:
        self.news += 1
        self.changed.set()
        self.changed = asyncio.Event()


class PlacementServer:
    def __init__(self, config: Config, client: Client, work: Work | None = None) -> None:
        self._engine, self._epoch = Engine(on_fault=_log_fault), uuid.uuid4().hex
        self._work = work or Work()
        self._figures = PlacementMetrics(self._engine, self._work)
        self.informers: dict[Resource, Informer[Any]] = {
            resource: Informer(
                client, resource, partial(_decode, resource.kind, decode), Store(self._observe)
            )
            for resource, decode in _WATCHED.items()
        }
        self._mailboxes: dict[int, _Mailbox] = defaultdict(_Mailbox)
        self._shard_of: dict[str, int] = {}
        self._orphans: dict[str, float] = {}
        self._arrivals: asyncio.Queue[tuple[PlacementCall, asyncio.Future[PlacementAnswer]]] = asyncio.Queue()
        self._deferrals = Deferrals()
        self._outages, self._outage = NodeHealth(config.node_grace), Outage()
        self._unanswered: set[asyncio.Future[PlacementAnswer]] = set()
        self._observed = asyncio.Event()
        self._ended = False

    @property
    def synced(self) -> bool:
        return all(informer.synced.is_set() for informer in self.informers.values())

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for resource, informer in self.informers.items():
                    tasks.create_task(informer.run(), name=f"watch {resource.plural}")
                tasks.create_task(self._decide(), name="decide")
                await self._tick()
        finally:
            self._ended = True
            self._figures.close()
            for answer in self._unanswered:
                if not answer.done():
                    answer.set_exception(PlacementUnavailable("the placement actor has stopped"))
            self._post_to_all()

    async def place(self, batch: bytes) -> bytes:
        arrival, asked = time.monotonic(), msgpack.decode(batch, type=PlacementCall)
        self._require_service()
        empty = not (asked.requests or asked.released or asked.culls or asked.surveys)
        await self._catch_up(0 if empty else asked.pod_version)
        self._require_service()
        answer: asyncio.Future[PlacementAnswer] = asyncio.get_running_loop().create_future()
        self._arrivals.put_nowait((asked, answer))
        self._unanswered.add(answer)
        try:
            given = await answer
        finally:
            self._unanswered.discard(answer)
        self._work.answered(given.decisions.values(), time.monotonic() - arrival)
        return msgpack.encode(given)

    async def wakeups(self, shard: int, cursor: str) -> bytes:
        """A long poll for the shard's groups whose decision has changed, and for the nodes that are down.

        It consumes nothing, because its caller may be gone. A group stays listed until it asks again.
        """
        self._require_service()
        mailbox = self._mailboxes[shard]
        if cursor == f"{self._epoch}.{mailbox.news}":
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(mailbox.changed.wait(), POLL_SECONDS)
        self._require_service()
        self._review_nodes(time.monotonic())
        cursor = f"{self._epoch}.{mailbox.news}"
        return msgpack.encode(
            PlacementAnswer(self._epoch, woken=list(mailbox.woken), outage=self._outage, cursor=cursor)
        )

    def families(self) -> list[Metric]:
        return self._figures.families(self._outage)

    def _require_service(self) -> None:
        if self._ended or not self.synced:
            raise PlacementUnavailable("the placement actor has not listed the cluster")

    def _observe(self, old: views.ClusterView | None, new: views.ClusterView | None) -> None:
        old, new = (None if type(each) is views.ClusterView else each for each in (old, new))
        now, view = time.monotonic(), new or old
        self._engine.observe(old, new, now)
        self._observed.set()
        if isinstance(view, views.Node):
            self._outages.observe(view.name, view if new else None, now)

    def _review_nodes(self, now: float) -> None:
        before, self._outage = self._outage, self._outages.current(now)
        if self._outage is not before and self._outage != before:
            if self._outage.doubted and not before.doubted:
                log.warning("most nodes are down at once; suspecting the control plane, and moving nothing")
            for name in sorted(self._outage.lost - before.lost):
                with about("Node", "", name):
                    log.info("node %s is lost", name)
            self._post_to_all()

    def _post_to_all(self) -> None:
        for mailbox in self._mailboxes.values():
            mailbox.post()

    async def _catch_up(self, version: int) -> None:
        """A shard stops asking for a pod once it has made it. The room must not look free in between."""
        pods, deadline = self.informers[resources.PODS].store, time.monotonic() + CATCH_UP_SECONDS
        while pods.version < version and time.monotonic() < deadline:
            self._observed.clear()
            # A bookmark or a list can also bring it there.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(TICK_SECONDS):
                    await self._observed.wait()

    async def _decide(self) -> None:
        while True:
            arrived = [await self._arrivals.get()]
            if not any(map(is_repair, arrived[0][0].requests)):
                await asyncio.sleep(GATHER_SECONDS)
            while (
                not self._arrivals.empty()
                and sum(each.missing for batch, _ in arrived for each in batch.requests) < BATCH_PODS
            ):
                arrived.append(self._arrivals.get_nowait())
            now = time.monotonic()
            requests = [request for batch, _ in arrived for request in self._accept(batch, now)]
            decisions = self._solve(requests, now) if requests else {}
            self._work.solving.observe(time.monotonic() - now, times=bool(requests))
            for batch, answer in arrived:
                if not answer.done():
                    decided = {
                        each.uid: self._deferrals.filter(
                            each.uid, decisions[each.uid], self._engine.promised, now
                        )
                        for each in batch.requests
                    }
                    victims = {each.uid: self._cull(each, now) for each in batch.culls}
                    moves = {each.uid: self._survey(each, now) for each in batch.surveys}
                    answer.set_result(PlacementAnswer(self._epoch, decided, victims, moves=moves))

    def _solve(self, requests: list[GroupRequest], now: float) -> dict[str, Decision]:
        """For a fault that the engine cannot lay at one group's door. It would break a successor too."""
        try:
            return self._engine.decide(requests, now)
        except Exception as error:
            for request in requests:
                self._engine.release(request.uid, now)
            if len(requests) > 1:
                return {
                    uid: decision for each in requests for uid, decision in self._solve([each], now).items()
                }
            _log_fault(requests[0], error)
            return {requests[0].uid: Decision("Held", False, f"placement failed on it: {one_line(error)}")}

    def _cull(self, cull: ScaleInRequest, now: float) -> tuple[str, ...] | None:
        try:
            return self._engine.cull(cull, now)
        except Exception:
            with about("RoleSet" if cull.kind == "Pod" else "StormService", cull.namespace, cull.name):
                log.exception(
                    "choosing among the replicas of %s/%s; the newest go", cull.namespace, cull.name
                )
            return tuple(name for choice in cull.choices for name in choice.candidates[: choice.count])

    def _survey(self, survey: RebalanceRequest, now: float) -> tuple[Relocation, ...] | None:
        try:
            return self._engine.survey(survey, now)
        except Exception:
            with about("StormService", survey.namespace, survey.name):
                log.exception("looking for a move in %s/%s; none is made", survey.namespace, survey.name)
            return ()

    def _accept(self, batch: PlacementCall, now: float) -> list[GroupRequest]:
        mailbox = self._mailboxes[batch.shard]
        if mailbox.incarnation != batch.incarnation:
            mailbox.incarnation = batch.incarnation
            inherited = (uid for uid, shard in self._shard_of.items() if shard == batch.shard)
            self._orphans |= {uid: now + ORPHAN_SECONDS for uid in inherited if uid not in self._orphans}
        for uid in batch.released:
            self._release(uid, now)
        for request in batch.requests:
            self._shard_of[request.uid] = batch.shard
            self._orphans.pop(request.uid, None)
            mailbox.woken.discard(request.uid)
        return batch.requests

    def _release(self, uid: str, now: float) -> None:
        self._engine.release(uid, now)
        self._deferrals.forget(uid)
        if (shard := self._shard_of.pop(uid, None)) is not None:
            self._mailboxes[shard].woken.discard(uid)
        self._orphans.pop(uid, None)

    async def _tick(self) -> None:
        for informer in self.informers.values():
            await informer.synced.wait()
        while True:
            await asyncio.sleep(TICK_SECONDS)
            now = time.monotonic()
            while self._orphans and (oldest := next(iter(self._orphans.items())))[1] <= now:
                self._release(oldest[0], now)
            self._review_nodes(now)
            for uid in (*self._engine.tick(now), *self._deferrals.due(self._engine.promised, now)):
                if (shard := self._shard_of.get(uid)) is not None:
                    self._mailboxes[shard].woken.add(uid)
                    self._mailboxes[shard].post()
