"""The simulated controller: one shard and the placement engine, each behind a watch that can stall."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from random import Random

import msgspec

from reconciler.api import cluster_views
from reconciler.api.cluster_views import ClusterView, Node
from reconciler.api.disruption import ServiceDecision, ServiceRequest
from reconciler.api.jsontypes import Json
from reconciler.api.pins import PlacementDefaults
from reconciler.api.placement import Decision, GroupRequest, ScaleInRequest
from reconciler.api.quotas import decode_quota
from reconciler.api.views import decode_document
from reconciler.placement.cluster.node_health import NodeHealth
from reconciler.placement.engine import Engine, Timing
from reconciler.plan.stormservice.placement_request import stored_groups
from stormray.simulate.virtual.api_server import ApiServer
from stormray.simulate.virtual.rolesets import Reconcile, RoleSetReconciler, tear_down
from stormray.simulate.virtual.services import reconcile_service
from stormray.simulate.virtual.shard import Observer, OwnerKey, Shard

# How many rounds of reconciles fit in one step of the clock.
_ROUNDS = 6
_WATCHED: dict[str, Callable[[bytes], ClusterView]] = {
    "Node": cluster_views.decode_node,
    "Pod": cluster_views.decode_cluster_pod,
    "PriorityClass": cluster_views.decode_priority_class,
    "ResourceQuota": decode_quota,
}


class _Crash(Exception):
    """Ends a step just before one of the shard's writes."""


class Controller:
    """Does in turn what the actors do at once. Placement hears only of requests that have changed."""

    def __init__(
        self, api: ApiServer, observer: Observer, timing: Timing, node_grace: float, random: Random
    ) -> None:
        self._api, self._observer, self._timing = api, observer, timing
        self._node_grace, self._random = node_grace, random
        # By `shard` and `placement`: until when that watch delivers nothing.
        self.stalled_until = {"shard": -math.inf, "placement": -math.inf}
        # By UID: each group's last request and its answer, which is None once placement has woken the group.
        self._asked: dict[str, tuple[GroupRequest, Decision | None]] = {}
        # The UID of each service that placement has been told of.
        self._services: dict[OwnerKey, str] = {}
        # The controller's flags. A change takes effect with the next restart.
        self.defaults = PlacementDefaults()
        self.max_moves: int | None = None
        # The coming crashes: after how many more writes, and of `shard`, `placement` or both.
        self.crashes: list[tuple[int, tuple[str, ...]]] = []
        self.restart_shard()
        self.restart_placement()

    def restart_shard(self) -> None:
        self._shard, self._reconcilers = (
            Shard(self._api, self._before_write, self.defaults),
            dict[str, RoleSetReconciler](),
        )
        self._shard.catch_up()
        self._asked = {uid: (request, None) for uid, (request, _) in self._asked.items()}
        self._shard.queue |= {
            ("RoleSet", each.namespace, each.name): None for each, _ in self._asked.values()
        }

    def restart_placement(self) -> None:
        self.engine = Engine(self._timing, defer_delegation=True, max_moves=self.max_moves)
        self._health = NodeHealth(self._node_grace)
        self._watch, self._reached = self._api.watch("placement"), 0
        self._catch_up()
        rolesets = (decode_document(msgspec.json.encode(each)) for each in self._api.list("RoleSet"))
        self.engine.restore(stored_groups(rolesets, self._api.timestamp), self._api.now)
        self._asked.clear()
        self._shard.queue_all()

    def step(self) -> None:
        try:
            self._step()
        except _Crash:
            _, parts = self.crashes.pop(0)
            self._shard.queue_all()
            if "shard" in parts:
                self.restart_shard()
            if "placement" in parts:
                self.restart_placement()

    def _before_write(self, verb: str, item: Json, why: str) -> None:
        if self.crashes:
            writes, parts = self.crashes[0]
            if not writes:
                raise _Crash
            self.crashes[0] = writes - 1, parts
        self._observer(verb, item, why)

    def _step(self) -> None:
        now, shard = self._api.now, self._shard
        shard.queue |= {each.key: None for each in self._reconcilers.values() if now >= each.requeue_at}
        for _ in range(_ROUNDS):
            if now >= self.stalled_until["shard"]:
                shard.catch_up()
            if now >= self.stalled_until["placement"]:
                self._catch_up()
            self.engine.observe_progress(self._reached, shard.pod_version, now)
            if (outage := self._health.current(now)) != shard.outage:
                shard.outage = outage
                shard.queue_all()
            woken = self.engine.tick(now)
            shard.queue |= {key: None for key, uid in self._services.items() if uid in woken}
            for uid in sorted(woken & self._asked.keys()):
                request, _ = self._asked[uid]
                self._asked[uid] = request, None
                shard.queue["RoleSet", request.namespace, request.name] = None
            if not shard.queue:
                return
            due, shard.queue = list(shard.queue), {}
            self._reconcile(due)

    def _catch_up(self) -> None:
        while self._watch:
            event = self._watch.popleft()
            self._reached = event.version
            if decode := _WATCHED.get(event.kind):
                view = decode(event.encoded)
                self.engine.observe(view, view if event.present else None, self._api.now)
                if isinstance(view, Node):
                    self._health.observe(view.name, view if event.present else None, self._api.now)

    def _reconcile(self, due: list[OwnerKey]) -> None:
        shard, paused = self._shard, list[tuple[Reconcile, GroupRequest]]()
        for key in sorted(due, key=lambda key: key[0] != "StormService"):
            owner = shard.stores[key[0]].get(*key[1:])
            if key[0] == "StormService":
                if owner:
                    choose, ask = partial(self._choose, key), partial(self._ask_for_service, key)
                    reconcile_service(shard, owner, choose, ask, self._random)
                else:
                    self._ask_for_service(key, None)
            elif owner is None or owner.terminating:
                self._release(key)
                if owner:
                    tear_down(shard, owner)
            else:
                if owner.uid not in self._reconcilers:
                    self._reconcilers[owner.uid] = RoleSetReconciler(
                        shard, partial(self._choose, key), self._random
                    )
                reconcile = self._reconcilers[owner.uid].reconcile(owner)
                if request := next(reconcile, None):
                    paused.append((reconcile, request))
        self._ask([request for _, request in paused])
        for reconcile, request in paused:
            decision = self._asked[request.uid][1]
            assert decision is not None
            with suppress(StopIteration):
                reconcile.send(decision)
            if self._reconcilers[request.uid].spent:
                self._asked[request.uid] = request, None
                shard.queue["RoleSet", request.namespace, request.name] = None

    def _ask(self, requests: list[GroupRequest]) -> None:
        answered = {uid: request for uid, (request, decision) in self._asked.items() if decision}
        if changed := [each for each in requests if answered.get(each.uid) != each]:
            decisions = self.engine.decide(changed, self._api.now)
            self._asked |= {each.uid: (each, decisions[each.uid]) for each in changed}

    def _ask_for_service(self, service: OwnerKey, request: ServiceRequest | None) -> ServiceDecision:
        if request:
            self._services[service] = request.uid
            return self.engine.decide_service(request, self._api.now)
        if uid := self._services.pop(service, None):
            self.engine.release(uid, self._api.now)
        return ServiceDecision()

    def _choose(self, owner: OwnerKey, request: ScaleInRequest) -> tuple[str, ...] | None:
        if (chosen := self.engine.cull(request, self._api.now)) is None:
            self._shard.queue[owner] = None
        return chosen

    def _release(self, key: OwnerKey) -> None:
        for uid, (request, _) in list(self._asked.items()):
            if (request.namespace, request.name) == key[1:]:
                self.engine.release(uid, self._api.now)
                del self._asked[uid]
        self._reconcilers = {uid: each for uid, each in self._reconcilers.items() if each.key != key}
