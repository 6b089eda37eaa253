"""The loop of a replay. Time jumps from event to event, and the control plane takes none."""

import heapq
import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from itertools import count

from reconciler.api import keys
from reconciler.api.cluster_views import ClusterPod
from reconciler.api.errors import StormrayError
from reconciler.api.placement import Decision
from reconciler.api.text import listed
from reconciler.placement.engine import Engine, Timing
from reconciler.placement.groups.device_requests import has_unmodelled_claims
from reconciler.placement.solver.fit_error_message import missing_objects
from reconciler.runtime.config import Config
from stormray.inventory.snapshot import ClusterSnapshot
from stormray.simulate.demand.groups import Group, Template
from stormray.simulate.demand.history import Change, step_of
from stormray.simulate.demand.ledger import Ledger
from stormray.simulate.demand.outcome import Outcome
from stormray.simulate.demand.pods import Pods
from stormray.simulate.demand.service import Service
from stormray.simulate.demand.start import catalog_of, claims_by_pod, omissions, running_groups, running_pods
from stormray.simulate.simulator import gpus_of
from stormray.simulate.workloads import Workload

# The engine is ticked this soon after a change, and then ever less often while anything waits.
_FIRST_PAUSE, _SLOWING, _LONGEST_PAUSE = 0.25, 8, 300.0
# Reconciles that go on causing others get this many turns before the clock moves on.
_TURNS = 50
_DEFAULTS = Config()


def replay(
    cluster: ClusterSnapshot,
    workloads: Sequence[Workload],
    history: Iterable[Change],
    config: Config = _DEFAULTS,
    start_seconds: float = 0.0,
    progress: Callable[[float], object] = lambda share: None,
) -> Outcome:
    """What a controller with this `config` would make of the demand. The same input gives the same outcome.

    A group is Ready `start_seconds` after it has been placed. A service wants its own `replicas` until its
    first change. `progress` is told the share of the history that is done.
    """
    return _Replay(cluster, workloads, config, start_seconds).run(sorted(history), progress)


class _Replay:
    """The shards' work on one engine."""

    def __init__(
        self, cluster: ClusterSnapshot, workloads: Sequence[Workload], config: Config, start_seconds: float
    ) -> None:
        # No shard has yet to ask again, and nobody reads why a group waits.
        timing = Timing(recovery=0, message=1e9, starvation_after=config.starvation_after)
        self._engine, self._now = Engine(timing, max_moves=config.max_moves, advisory=True), 0.0
        self._engine.observe_device_api(cluster.devices_readable)
        self._start_seconds, self._serial = start_seconds, count(1)
        for view in (*catalog_of(cluster), *sorted(cluster.nodes, key=lambda node: node.name)):
            self._engine.observe(None, view, self._now)
        self._services: dict[tuple[str, str], Service] = {}
        served = sorted((each for each in workloads if each.service), key=lambda each: each.document.uid)
        for workload in served:
            admissions = cluster.admissions.get(workload.document.namespace, {})
            template = Template(workload, config.defaults, admissions)
            self._engine.foresee([template.sample], self._now)
            if missing := missing_objects(self._engine.state, template.sample, template.sample.roles):
                raise StormrayError(
                    f"StormService {template.key[1]}: {missing}; add it to a file or to the cluster"
                )
            gpus = gpus_of(self._engine.state, template.sample)
            self._services[template.key] = Service(workload, template, config.defaults, gpus)
        templates = [each.template for each in self._services.values()]
        self._pods = Pods(self._engine, [each.sample for each in templates], claims_by_pod(cluster))
        self._by_uid: dict[str, Service | Group] = {each.owner.uid: each for each in self._services.values()}
        # What is to be reconciled, and the groups that will be Ready, the soonest first.
        self._due_services = dict.fromkeys(self._services.values())
        self._due_groups: dict[Group, None] = {}
        self._starting: list[tuple[float, int, Group]] = []
        running, replaced = running_pods(cluster), 0
        for workload, service in zip(served, self._services.values(), strict=True):
            own = running.pop(service.template.key, [])
            replaced += len(own)
            for index, (name, pods) in enumerate(running_groups(workload, cluster, own, config).items()):
                self._adopt(service, name, index, pods)
                replaced -= len(pods)
        for pod in (pod for pods in running.values() for pod in pods):
            self._pods.keep(pod, None, self._now)
        self._notes = [*cluster.notes, *omissions(cluster, workloads, templates, replaced)]
        if names := [e.key[1] for e in templates if has_unmodelled_claims(self._engine.state, e.sample)]:
            self._notes.append(
                f"the claims of {listed(names)} are not modelled in full, so fewer groups may fit"
            )

    def run(self, history: Sequence[Change], progress: Callable[[float], object]) -> Outcome:
        origin, step, fleet = history[0].seconds, step_of(history), self._pods.fleet
        end, changes, pause = history[-1].seconds - origin + step, deque(history), _FIRST_PAUSE
        ledger = Ledger([each.account for each in self._services.values()], origin, end, step)
        while self._now < end:
            while changes and changes[0].seconds - origin <= self._now:
                change = changes.popleft()
                service = self._services[change.namespace, change.service]
                if change.replicas != service.account.wanted:
                    service.scale(change.replicas)
                    self._due_services[service] = None
            self._become_ready()
            pause = _FIRST_PAUSE if self._settle() else min(pause * _SLOWING, _LONGEST_PAUSE)
            self._now = min(
                changes[0].seconds - origin if changes else end,
                self._starting[0][0] if self._starting else end,
                self._next_tick(pause),
            )
            ledger.advance(self._now, self._pods.fleet, self._pods.allocated)
            progress(self._now / end)
        for service in self._services.values():
            for group in service.groups.values():
                self._end_wait(group)
        return ledger.outcome(fleet, self._pods.preempted, self._notes)

    def _next_tick(self, pause: float) -> float:
        """A group's starvation is met on time. The engine's other deadlines are met by the next tick."""
        state, now = self._engine.state, self._now
        if pause == _LONGEST_PAUSE and not (state.short or state.successors or state.cache.draining):
            return math.inf
        shortages = (each.shortage for each in state.short if each.shortage)
        starving = (max(e.waiting_since + state.timing.starvation_after, e.lapsed_until) for e in shortages)
        return min([now + pause, *(each for each in starving if each > now)])

    def _settle(self) -> bool:
        """Reconciles until nothing is left to do at this moment. True if anything was.

        Work that never ends counts as none, so that the clock does not crawl through it.
        """
        for turn in range(_TURNS):
            services, self._due_services = self._due_services, {}
            for service in services:
                self._reconcile(service)
            groups, self._due_groups = self._due_groups, {}
            self._ask(list(groups))
            for group in dict.fromkeys(self._pods.schedule(self._now)):
                self._follow(group)
            for uid in sorted(self._engine.tick(self._now)):
                if isinstance(woken := self._by_uid[uid], Group):
                    self._due_groups[woken] = None
                else:
                    self._due_services[woken] = None
            if not (self._due_services or self._due_groups):
                return bool(turn or services or groups)
        return False

    def _reconcile(self, service: Service) -> None:
        steps, account = service.plan(self._engine, self._now), service.account
        for position, (_, index) in enumerate(steps.create):
            recorded = {} if position else steps.successor_annotations
            group = self._add(service, f"{service.owner.name}-{next(self._serial):07}", index, recorded)
            group.counted = bool(recorded)
            account.moves += bool(recorded)
        for roleset in steps.delete:
            if notice := steps.notices.get(roleset.name):
                account.preemptions += notice.reason == "Preempted"
                account.abandoned_moves += notice.reason == "MoveAbandoned"
            self._remove(service, service.groups[roleset.name])
        if steps.create or steps.delete:
            self._due_services[service] = None
        service.count_waiting()

    def _add(self, service: Service, name: str, index: int, annotations: dict[str, str]) -> Group:
        created = datetime.fromtimestamp(int(self._now), UTC).isoformat()
        annotations = annotations | {keys.ROLESET_INDEX: str(index)}
        if keys.SERVICE_REPLICAS in service.template.roleset.annotations:
            annotations[keys.SERVICE_REPLICAS] = str(service.account.wanted)
        group = service.groups[name] = service.template.group(name, created, annotations, self._now)
        self._by_uid[group.roleset.uid], self._due_groups[group] = group, None
        return group

    def _adopt(self, service: Service, name: str, index: int, pods: list[ClusterPod]) -> None:
        group = self._add(service, name, index, {})
        group.waiting_since, group.counted, group.ready, group.has_been_ready = None, True, True, True
        slots = sorted(group.slots, key=lambda slot: slot.wanted.role)
        for slot, pod in zip(slots, sorted(pods, key=lambda pod: pod.labels[keys.ROLE_NAME]), strict=True):
            self._pods.keep(pod, slot, self._now)
        self._pods.set_ready(group, self._now)
        service.template.report(group)

    def _remove(self, service: Service, group: Group) -> None:
        del service.groups[group.roleset.name], self._by_uid[group.roleset.uid]
        self._due_groups.pop(group, None)
        self._end_wait(group)
        self._engine.release(group.roleset.uid, self._now)
        for slot in group.slots:
            self._pods.delete(slot, self._now)
        group.ready_at, group.slots = None, []

    def _ask(self, groups: Sequence[Group]) -> None:
        requests = [each.template.request(each) for each in groups if each.template.planned]
        decisions = self._engine.decide(requests, self._now) if requests else {}
        for group in groups:
            self._apply(group, decisions.get(group.roleset.uid))
            self._follow(group)

    def _apply(self, group: Group, decision: Decision | None) -> None:
        """Without a decision, all its pods are left to kube-scheduler."""
        before, group.decision = group.decision, decision
        stale = {each.uid for each in decision.stale} if decision else ()
        # A nomination counts once the request that follows its status has echoed it.
        again = (before and before.nominated) != (decision and decision.nominated)
        for slot in group.slots:
            if slot.pod is None and (decision is None or slot.wanted.name in decision.pins):
                self._pods.create(slot, decision.pins[slot.wanted.name] if decision else None, self._now)
                again = True
            elif slot.pod and slot.pod.uid in stale:
                self._pods.delete(slot, self._now)
                again = True
        if again:
            self._due_groups[group] = None

    def _follow(self, group: Group) -> None:
        """Follows a change in the group's pods, or in its decision."""
        service, bound = self._services[group.template.key], group.is_bound
        if changed := bound != (group.waiting_since is None):
            if bound:
                self._end_wait(group)
                service.account.starts += not group.counted
                group.counted, group.ready_at = True, self._now + self._start_seconds
                heapq.heappush(self._starting, (self._now + self._start_seconds, next(self._serial), group))
            else:
                group.waiting_since, group.ready_at, group.ready = self._now, None, False
            self._due_groups[group] = None
        if group.template.report(group) or changed:
            self._due_services[service] = None

    def _become_ready(self) -> None:
        while self._starting and self._starting[0][0] <= self._now:
            moment, _, group = heapq.heappop(self._starting)
            if group.ready_at == moment:
                group.ready = group.has_been_ready = True
                self._pods.set_ready(group, self._now)
                self._follow(group)
                self._due_groups[group] = None

    def _end_wait(self, group: Group) -> None:
        if group.waiting_since is not None and keys.SUCCEEDS not in group.roleset.annotations:
            self._services[group.template.key].account.waited(self._now - group.waiting_since)
        group.waiting_since = None
