"""The search for the moves and preemptions that would place the groups that do not fit.

Each remedy is carried out in the simulator before the next is sought, so no two count on the same victim.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.cluster_views import ClusterPod, PriorityClass
from reconciler.api.placement import GroupRequest, PendingPod, Remedy
from reconciler.api.pods.scheduling_rules import NodeTerm, Requirement
from reconciler.api.text import listed
from reconciler.placement.groups.colocation import is_service_wide
from reconciler.placement.groups.simulation import successor_of
from stormray.inventory.snapshot import ClusterSnapshot
from stormray.simulate.loss import could_be_stranded, why_it_stays
from stormray.simulate.remedy import GroupRemedy, Needs, PlannedMove
from stormray.simulate.running import Key, RunningWorkloads
from stormray.simulate.simulator import NOW, GroupResult, Simulator

# Each remedy costs a survey of all the groups in the cluster.
MOST_REMEDIES = 50
NO_REMEDY = "no move or preemption would place it"


def add_remedies(
    simulator: Simulator,
    cluster: ClusterSnapshot,
    running: RunningWorkloads,
    waiting: Sequence[tuple[GroupRequest, GroupResult]],
) -> None:
    """Completes the results of planned groups that do not fit, and the cluster's notes.

    The simulator is of no further use.
    """
    if not (
        waiting := [(request, result) for request, result in waiting if not simulator.is_unpinned(request)]
    ):
        return
    search = _RemedySearch(simulator, cluster, running, [request for request, _ in waiting])
    search.run()
    for request, result in waiting:
        if remedy := search.found.get(request.uid):
            result.remedy = remedy
            # The controller delegates no group for which it makes room.
            result.placed = "Held" if remedy.needs.nothing else result.placed
        elif not search.stopped:
            result.reasons = [*(result.reasons or [result.message]), NO_REMEDY]
    unknown_classes = _unknown_classes(cluster, [each for each, _ in waiting])
    notes = [search.stopped, search.unknown, search.displacing, *unknown_classes]
    cluster.notes += [each for each in notes if each and each not in cluster.notes]


def _unknown_classes(cluster: ClusterSnapshot, requests: Sequence[GroupRequest]) -> list[str]:
    known = {"", *(each.name for each in cluster.catalog if isinstance(each, PriorityClass))}
    named = {role.shape.priority_class for request in requests for role in request.roles.values()}
    return [
        f"PriorityClass {name} is not known, so what it could preempt is not taken into account"
        for name in sorted(named - known)
    ]


class _RemedySearch:
    def __init__(
        self,
        simulator: Simulator,
        cluster: ClusterSnapshot,
        running: RunningWorkloads,
        waiting: Sequence[GroupRequest],
    ) -> None:
        self._simulator, self._engine, self._running = simulator, simulator.engine, running
        self.found: dict[str, GroupRemedy] = {}
        # Why some groups were not looked at, what is not known of those that might make way, and which new
        # groups would.
        self.stopped = self.unknown = self.displacing = ""
        self._last: tuple[str, Needs] | None = None
        state = self._engine.state
        self._priorities = {each.uid: state.priority(state.groups[_key(each)]) for each in waiting}
        order = sorted(waiting, key=lambda each: -self._priorities[each.uid])
        self._waiting = [self._asking_afresh(each) for each in order]
        for request in waiting:
            self._engine.release(request.uid, NOW)
        self._introduce(cluster, waiting)

    def run(self) -> None:
        """Groups that are new in the plan have no pods to preempt, so they make way last, and all at once."""
        self._try_every_spec(self._waiting)
        if self.stopped or not (left := [each for each in self._waiting if each.uid not in self.found]):
            return
        state, found = self._engine.state, len(self.found)
        highest = self._priorities[left[0].uid]
        new = (each for each in state.groups.values() if not each.pods and any(each.allocations()))
        lower = [e.request for e in new if state.priority(e) < highest and e.request.uid not in self.found]
        for request in lower:
            self._engine.release(request.uid, NOW)
        self._try_every_spec([each for each in left if lower and self._priorities[each.uid] == highest])
        if len(self.found) > found:
            names = listed(sorted({each.service or each.name for each in lower}))
            self.displacing = f"a remedy needs capacity that new groups of {names} get here, so they may wait"

    def _try_every_spec(self, waiting: Sequence[GroupRequest]) -> None:
        """Tries the specs as they are, and then ever more changes to them."""
        unset = [key for key in self._fixed if self._running.movable(key) is None]
        choices = list(dict.fromkeys(map(tuple, ((), unset, self._fixed))))
        for preempts in (False, True):
            for movable in choices:
                left = [each for each in waiting if each.uid not in self.found]
                if left := [each for each in left if not (preempts and each.preempts)]:
                    self._set_movable(movable)
                    self._try_all(left, preempts)

    def _asking_afresh(self, request: GroupRequest) -> GroupRequest:
        """The request with the pods that it would give up as wanted again. It holds, to claim nothing."""
        again = [
            PendingPod(pod.name, role, request.roles[role].shape, pod.labels, _replica(pod))
            for pod in self._simulator.pods_of(request)
            if (role := pod.labels.get(keys.ROLE_NAME, "")) in request.roles
            and not (pod.finished or pod.terminating)
            and not (request.has_been_ready and (pod.node or pod.planned_node))
        ]
        return replace(request, wanted=(*request.wanted, *again), hold=True, nominated=None)

    def _introduce(self, cluster: ClusterSnapshot, waiting: Sequence[GroupRequest]) -> None:
        """Tells the engine of all that runs. What other groups wait for is left out."""
        simulator, running, state = self._simulator, self._running, self._engine.state
        present = [each.pod for pods in state.pods.values() for each in pods.values()]
        self._going = [pod for pod in present if pod.terminating]
        simulator.delete_pods(self._going, gives_quota_back=False)
        simulator.add_pods(self._going)
        pending = (pod for pod in present if not (pod.node or pod.planned_node or pod.terminating))
        own = {(each.namespace, each.name) for each in waiting}
        for pod in pending:
            if group := pod.labels.get(keys.ROLESET_NAME):
                simulator.delete_pods([pod], gives_quota_back=(pod.namespace, group) in own)
        for each in running.priority_classes:
            self._engine.observe(None, each, NOW)
        groups = [each for each in running.groups() if each.planned and simulator.pods_of(each.whole)]
        others = [each for each in groups if _key(each.whole) not in state.groups]
        others = [each for each in others if _key(each.whole) not in own]
        resting = [replace(each, wanted=()) for each in waiting if simulator.pods_of(each)]
        simulator.decide([*(each.at_rest for each in others), *resting])
        services = sorted({_service(each.whole) for each in groups if not each.whole.standalone})
        self._requests = {key: found for key in services if (found := running.service(key))}
        # A group that is not described or not pinned could not be placed again.
        rooted = {
            _service(each.whole) for each in groups if not each.described or simulator.is_unpinned(each.whole)
        }
        for key in rooted & self._requests.keys():
            self._requests[key] = replace(self._requests[key], movable=False)
        self._fixed = [
            key
            for key, each in self._requests.items()
            if not each.movable and key not in rooted and running.is_described(key)
        ]
        for request in self._requests.values():
            self._engine.decide_service(request, NOW)
        unknown = running.unknown(
            each
            for each in others
            if not (each.whole.standalone or running.is_described(_service(each.whole)))
        )
        self.unknown = unknown and f"{unknown}, so their moves, budgets and freezes are not considered"

    def _set_movable(self, services: Sequence[Key]) -> None:
        chosen = set(services)
        for key in self._fixed:
            changed = self._running.service(key, as_movable=True) if key in chosen else None
            self._engine.decide_service(changed or self._requests[key], NOW)

    def _try_all(self, requests: Sequence[GroupRequest], preempts: bool) -> None:
        # New groups of one service are alike, and there may be thousands.
        hopeless = set[Key]()
        for request in requests:
            new = not (request.standalone or self._simulator.pods_of(request))
            if len(self.found) >= MOST_REMEDIES:
                self.stopped = f"moves and preemptions are sought for only {MOST_REMEDIES} groups"
            if self.stopped:
                return
            if not (new and _service(request) in hopeless):
                if remedy := self._try(request, preempts) or self._try_successor(request, preempts):
                    self.found[request.uid] = remedy
                elif new:
                    hopeless.add(_service(request))

    def _try(self, request: GroupRequest, preempts: bool) -> GroupRemedy | None:
        simulator, names = self._simulator, {pod.name for pod in request.wanted}
        given_up = [pod for pod in simulator.pods_of(request) if pod.name in names]
        self._engine.release(request.uid, NOW)
        simulator.delete_pods(given_up)
        simulator.decide([request])
        if simulator.fits(request):
            return GroupRemedy(shares=self._last[0], needs=self._last[1]) if self._last else GroupRemedy()
        self._engine.decide([replace(request, preempts=request.preempts or preempts)], NOW)
        if remedy := self._engine.remedy(request.uid, NOW):
            return self._carry_out(request, remedy)
        self._engine.release(request.uid, NOW)
        simulator.add_pods(given_up)
        if simulator.pods_of(request):
            simulator.decide([replace(request, wanted=())])
        return None

    def _try_successor(self, request: GroupRequest, preempts: bool) -> GroupRemedy | None:
        """Room for the successor of a group that has lost pods, and cannot be completed where it is."""
        lost = could_be_stranded(request) and not request.only_grows and self._simulator.pods_of(request)
        if not lost or why_it_stays(request, self._running) or is_service_wide(request):
            return None
        if remedy := self._try(replace(successor_of(request), succeeds=""), preempts):
            self._simulator.delete(request)
        return remedy

    def _carry_out(self, request: GroupRequest, remedy: Remedy) -> GroupRemedy:
        simulator, state = self._simulator, self._engine.state
        moved, preempted = (
            [state.groups[_split(name)].request for name in names]
            for names in (remedy.moves, remedy.preemptions)
        )
        foreign = [found.pod for name in remedy.pods if (found := state.pod(*_split(name)))]
        held = [pod for each in (*moved, *preempted) for pod in simulator.pods_of(each)] + foreign
        for each in (request, *moved, *preempted):
            self._engine.release(each.uid, NOW)
        simulator.delete_pods(held, gives_quota_back=False)
        simulator.decide([request])
        if not simulator.fits(request):
            self._engine.release(request.uid, NOW)
            self._finish_what_is_going()
            simulator.decide([request])
        # Successors start while all the victims still run, and keep off the room.
        simulator.add_pods(held)
        room = tuple({pin.node for pin in simulator.decision(request).pins.values()})
        avoids = NodeTerm(match_fields=(Requirement("metadata.name", "In", room),))
        # The group takes its quota only once they have given theirs back.
        self._engine.release(request.uid, NOW)
        landed = [simulator.move(each, avoids=avoids) for each in moved]
        for each in (*moved, *preempted):
            simulator.delete(each)
        simulator.delete_pods(foreign)
        simulator.decide([request])
        if not (simulator.fits(request) and all(each.fits for each in landed)):
            self.stopped = f"moves and preemptions are not sought for the groups after {request.name}"
        fixed = sorted({_service(each) for each in moved}.intersection(self._fixed))
        policy = "PreemptLowerPriority" if (preempted or foreign) and not request.preempts else ""
        needs = Needs(tuple(map("/".join, fixed)), policy)
        if held:
            self._last = request.name, needs
        return GroupRemedy(
            key=remedy.key,
            domain=remedy.domain,
            moves=tuple(
                PlannedMove(name, each.nodes, each.domains)
                for name, each in zip(remedy.moves, landed, strict=True)
            ),
            # One that has been moved here goes by the name that the user knows.
            preemptions=tuple("/".join(name.split("/")[:2]) for name in remedy.preemptions),
            pods=remedy.pods,
            needs=needs,
        )

    def _finish_what_is_going(self) -> None:
        """Removes the terminating pods, and the groups whose successors exist."""
        self._simulator.delete_pods(self._going)
        self._going, groups = [], self._engine.state.groups
        for (namespace, _), service in self._requests.items():
            if service.moving and (old := groups.get((namespace, service.moving.order.roleset))):
                self._simulator.delete(old.request)


def _replica(pod: ClusterPod) -> str:
    return pod.labels.get(keys.PODSET_NAME, pod.name)


def _key(request: GroupRequest) -> Key:
    return request.namespace, request.name


def _service(request: GroupRequest) -> Key:
    return request.namespace, request.service


def _split(text: str) -> Key:
    namespace, _, name = text.partition("/")
    return namespace, name
