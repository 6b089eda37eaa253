"""The placement engine's only door: watch events and requests go in, and decisions come out."""

from collections.abc import Callable, Sequence

from reconciler.api.cluster_views import ClusterPod, ClusterView, Node
from reconciler.api.device_views import DEVICE_VIEWS
from reconciler.api.disruption import ServiceDecision, ServiceRequest
from reconciler.api.placement import (
    Decision,
    Explanation,
    GroupRequest,
    RebalanceRequest,
    Relocation,
    Remedy,
    ScaleInRequest,
    StoredGroup,
)
from reconciler.api.quotas import Quota
from reconciler.placement.cluster.timeouts import Timing
from reconciler.placement.cycle.delegation import Deferrals
from reconciler.placement.cycle.device_order import DeviceOrder
from reconciler.placement.cycle.scheduler import Scheduler
from reconciler.placement.diagnostics.explain import explanation
from reconciler.placement.diagnostics.stats import Stats, stats_of
from reconciler.placement.disruption.controller import DisruptionController
from reconciler.placement.disruption.orders import DisruptionCounts
from reconciler.placement.disruption.rebalance import Rebalancer
from reconciler.placement.disruption.scale_in import choose
from reconciler.placement.groups.device_events import DeviceEvents
from reconciler.placement.groups.device_requests import DeviceRequests
from reconciler.placement.groups.quota import observe_quota
from reconciler.placement.groups.state import State

__all__ = ["Engine", "Stats", "Timing"]

_DEFAULT_TIMING = Timing()
_SUPERSEDED = Decision("Held", False, "a newer RoleSet has the same name")


class Engine:
    """The scheduler of whole groups. It reads no clock and does no I/O.

    It is the only holder of reservations, so two shards are never given the same capacity.

    With `on_fault`, a group that raises is reported to it and held until it asks again, and no other suffers.
    Without, the exception reaches the caller. With `defer_delegation`, the pins of delegated pods are held
    back while pinned pods are on their way to their nodes, as a live cluster needs. `max_moves` limits the
    healthy groups that move at once; None is 5% of the groups, and at least 1. An `advisory` engine
    answers questions and has no shards: it finds a place even for pods whose claims it cannot fully model.
    """

    def __init__(
        self,
        timing: Timing = _DEFAULT_TIMING,
        on_fault: Callable[[GroupRequest, Exception], None] | None = None,
        defer_delegation: bool = False,
        max_moves: int | None = None,
        advisory: bool = False,
    ) -> None:
        self._state, self._now = State(timing), 0.0
        self._catalog, self._device_events = self._state.cache.resolver.devices, DeviceEvents(self._state)
        self._devices = DeviceRequests(self._state, self._device_events, advisory)
        self._device_order = DeviceOrder(self._state)
        self._disruptions = DisruptionController(self._state, max_moves, on_fault)
        self._scheduler = Scheduler(self._state, on_fault, self._disruptions.post_filter)
        self._startup, self._by_uid = self._scheduler.startup, self._scheduler.by_uid
        self._deferrals, self._defers = Deferrals(), defer_delegation

    def observe(self, old: ClusterView | None, new: ClusterView | None, now: float) -> None:
        """Takes in one change of a watched object."""
        view, self._disruptions.changed, self._now = new or old, True, now
        self._state.memo.clear()
        if isinstance(view, ClusterPod):
            self._device_events.observe_pod(view, new is not None, now)
        elif isinstance(view, Node):
            self._device_events.observe_node(view, new is not None)
        elif isinstance(view, DEVICE_VIEWS):
            self._catalog.set_visible(True)
            self._device_events.observe(view, new is not None)
        elif isinstance(view, Quota):
            observe_quota(self._state, view, new is not None)
        elif view is not None:
            self._state.cache.set_reference(view, new is not None)

    def observe_device_api(self, readable: bool) -> None:
        """Takes in whether DRA's objects can be read. Observing one implies that they can."""
        self._catalog.set_visible(readable)

    def foresee(self, requests: Sequence[GroupRequest], now: float) -> None:
        """Evaluates the claims of requests that it may never get, for a reader of `state`."""
        self._devices.sync(now)
        self._devices.admit(requests, now)

    def observe_progress(self, reached: int, expected: int, now: float) -> None:
        """Takes in the version that the watch of pods has `reached`, and the newest that a shard has seen.

        While the watch is behind, no reservation ends for lack of its pod.
        """
        self._state.watch.update(reached, expected, now)

    def restore(self, stored: Sequence[StoredGroup], now: float) -> None:
        """Takes in what an earlier engine left in the cluster: after the nodes, and before any request."""
        self._devices.sync(now)
        self._disruptions.restore(stored, now)

    def decide_service(self, request: ServiceRequest, now: float) -> ServiceDecision:
        """The moves and preemptions that a service's shard should make. `tick` names it when they change."""
        request = self._devices.admit_service(request, now)
        self._scheduler.accept_service(request, now)
        return self._disruptions.accept(request, now)

    def remedy(self, uid: str, now: float) -> Remedy | None:
        """The moves and preemptions that would place a waiting group, if any would. It changes nothing."""
        self._devices.sync(now)
        group = self._by_uid.get(uid)
        return self._disruptions.remedy(group, now) if group else None

    def decide(self, requests: Sequence[GroupRequest], now: float) -> dict[str, Decision]:
        """Answers requests that arrived together, by UID. Of two for one group, the later counts."""
        self._startup.begin(now)
        self._begin_call(now)
        self._disruptions.changed = True
        asked = {
            request.uid: self._scheduler.accept(request, now)
            for request in self._devices.admit(requests, now)
        }
        self._scheduler.run([group for uid, group in asked.items() if self._by_uid.get(uid) is group], now)
        self._scheduler.woken.difference_update(asked)
        self._state.memo.clear()
        decisions = {uid: group.decision or _SUPERSEDED for uid, group in asked.items()}
        if self._defers:
            if self._catalog.resources.has_sets:
                decisions = {
                    uid: self._device_order.filter(asked[uid], e, now) for uid, e in decisions.items()
                }
            return {
                uid: self._deferrals.filter(uid, each, self.promised, now) for uid, each in decisions.items()
            }
        return decisions

    def cull(self, cull: ScaleInRequest, now: float) -> tuple[str, ...] | None:
        """The names that a scale-in should delete. None, just after a start, means "ask again shortly"."""
        self._startup.begin(now)
        names = [cull.name] if cull.kind == "Pod" else [n for each in cull.choices for n in each.candidates]
        unheard = any((cull.namespace, name) not in self._state.groups for name in names)
        if unheard and now < self._startup.ends:
            return None
        self._begin_call(now)
        return choose(self._state, cull, now)

    def survey(self, survey: RebalanceRequest, now: float, most: int = 1) -> tuple[Relocation, ...] | None:
        """The next moves that would rebalance a service. None, while some group has not asked, is "not yet".

        It reserves nothing. For `most` above 1 the moves are those of a cluster that holds still.
        """
        self._startup.begin(now)
        groups = [self._state.groups.get((survey.namespace, name)) for name in survey.groups]
        known = [group for group in groups if group and group.decision]
        if self._startup.holds_back(now) or len(known) < len(groups):
            return None
        self._begin_call(now)
        return Rebalancer(self._state, now).answer(survey, known, most)

    def explain(self, uid: str, now: float) -> Explanation:
        """Why a group is where it is, or what it lacks. It changes nothing."""
        self._devices.sync(now)
        group = self._by_uid.get(uid)
        if group is None or group.decision is None:
            return Explanation(("placement has not been asked about it",), ())
        return explanation(self._state, group, now)

    def release(self, uid: str, now: float) -> None:
        """Forgets a group or a service. Its pods take their capacity for as long as they exist."""
        if group := self._by_uid.get(uid):
            self._devices.release(group)
        self._disruptions.release(uid, now)
        self._scheduler.release(uid, now)
        self._deferrals.forget(uid)
        self._state.memo.clear()

    def tick(self, now: float) -> set[str]:
        """The groups and services whose decision has changed since their shard last heard."""
        self._begin_call(now)
        services = self._disruptions.tick(now, self._startup.holds_back(now))
        groups = self._scheduler.tick(now)
        self._state.memo.clear()
        self._disruptions.changed |= bool(groups)
        return groups.union(services, self._deferrals.due(self.promised, now), self._device_order.due(now))

    @property
    def state(self) -> State:
        """All that it knows, for readers that change nothing."""
        self._devices.sync(self._now)
        return self._state

    @property
    def promised(self) -> int:
        """How many assumed pods are on their way to the node that they have a pin for."""
        return self._state.cache.assumed - self._scheduler.parked

    def stats(self) -> Stats:
        return stats_of(self.state, self._scheduler)

    @property
    def disruptions(self) -> DisruptionCounts:
        """The moves and preemptions so far, as a live view."""
        return self._disruptions.counts

    def _begin_call(self, now: float) -> None:
        self._devices.sync(now)
        self._scheduler.faulty.clear()
        self._disruptions.begin_call()
        self._state.begin_call(now)
        self._state.cache.pod_index.trim()
        self._state.expire_deletions(now)
