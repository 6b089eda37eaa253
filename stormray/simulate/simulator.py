"""The production engine, run on a snapshot of a cluster, and the changes that can then be tried on it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.cluster_views import ClusterPod
from reconciler.api.placement import Decision, GroupRequest, NearestDomain, RebalanceRequest, Relocation
from reconciler.api.pods.scheduling_rules import NodeTerm
from reconciler.api.quotas import Quota
from reconciler.placement.engine import Engine, Timing
from reconciler.placement.groups.device_requests import has_unmodelled_claims
from reconciler.placement.groups.simulation import successor_of
from reconciler.placement.groups.state import State
from stormray.inventory.snapshot import ClusterSnapshot, quota_without
from stormray.simulate.remedy import GroupRemedy
from stormray.status.disruptions import MoveStatus, NominationStatus
from stormray.topology.tree import gpus_in, natural

# A new placement actor waits for the shards to ask again about running groups. Here none will.
_TIMING = Timing(recovery=0)
NOW = 0.0
# A pod that has been terminating since then is not expected to go.
_LONG_AGO = -1e12


class PodsOnNode(Struct, frozen=True):
    """A role's pods on one node."""

    node: str
    role: str
    pods: int
    # False for pods that are there already.
    new: bool


class GroupResult(Struct, kw_only=True):
    """Where one group's pods go, or why they do not fit. It is printed as JSON too."""

    name: str
    # Whether every pod has a node, or capacity on one.
    fits: bool
    # The reason of the Placed condition, or `Unplanned` if kube-scheduler alone chooses the nodes.
    placed: str
    message: str
    # At the group's desired size.
    pods: int
    gpus: int
    domains: dict[str, list[str]]
    assignments: list[PodsOnNode] = field(name="seats")
    reasons: list[str] = []
    nearest: list[NearestDomain] = []
    remedy: GroupRemedy | None = None
    # What the controller has stored of a group that exists.
    nomination: NominationStatus | None = None
    move: MoveStatus | None = None

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(each.node for each in self.assignments))


def gpus_of(state: State, request: GroupRequest) -> int:
    """The accelerators of the whole group, with those that it claims."""
    roles = request.roles.values()
    return sum(role.pods * gpus_in(state.pod_info(request, role.shape).shape.requests) for role in roles)


class Simulator:
    """An engine that has decided all the requests, and can then be asked about each.

    It makes no room, so its answers are those for the cluster as it is, whichever groups it has been told of.
    """

    def __init__(self, cluster: ClusterSnapshot, requests: Sequence[GroupRequest]) -> None:
        self.engine = Engine(_TIMING, advisory=True)
        self.engine.observe_device_api(cluster.devices_readable)
        self._labels = {node.name: node.labels for node in cluster.nodes}
        self._quotas = [each for each in cluster.catalog if isinstance(each, Quota)]
        self._members: dict[tuple[str, str], dict[str, ClusterPod]] = defaultdict(dict)
        self._decisions: dict[str, Decision] = {}
        for view in (*cluster.catalog, *cluster.nodes):
            self.engine.observe(None, view, NOW)
        self.add_pods(cluster.pods, {(each.namespace, each.name) for each in requests})
        self.decide(requests)
        # A held group may use capacity that a later sibling has since reserved for the whole service.
        self.decide([each for each in requests if self._decisions[each.uid].reason == "Held"])

    def decide(self, requests: Sequence[GroupRequest]) -> None:
        # Without pins the engine would not look for capacity, or would not say where it found some.
        asked = [
            replace(each, pin="Domain" if each.pin == "None" else each.pin, preempts=False, nominated=None)
            for each in requests
        ]
        self._decisions |= self.engine.decide(asked, NOW) if asked else {}

    def add_pods(self, pods: Iterable[ClusterPod], asking: Collection[tuple[str, str]] | None = None) -> None:
        """With `asking`, only the terminating pods of those groups are expected to go."""
        for pod in pods:
            group = pod.namespace, pod.labels.get(keys.ROLESET_NAME, "")
            lingers = pod.terminating and asking is not None and group not in asking
            self.engine.observe(None, pod, _LONG_AGO if lingers else NOW)
            if group[1]:
                self._members[group][pod.name] = pod

    def delete_pods(self, pods: Sequence[ClusterPod], gives_quota_back: bool = True) -> None:
        state = self.engine.state
        counted = [found.pod if (found := state.pod(pod.namespace, pod.name)) else pod for pod in pods]
        for pod in pods:
            self.engine.observe(pod, None, NOW)
            self._members[pod.namespace, pod.labels.get(keys.ROLESET_NAME, "")].pop(pod.name, None)
        for index, quota in enumerate(self._quotas if gives_quota_back else ()):
            if (relieved := quota_without(quota, counted)) is not quota:
                self._quotas[index] = relieved
                self.engine.observe(quota, relieved, NOW)

    def pods_of(self, request: GroupRequest) -> list[ClusterPod]:
        return list(self._members[request.namespace, request.name].values())

    def delete(self, request: GroupRequest) -> None:
        """As if the group had been deleted, and its pods had gone."""
        self.engine.release(request.uid, NOW)
        self.delete_pods(self.pods_of(request))

    def move(
        self, request: GroupRequest, planned: bool = True, avoids: NodeTerm | None = None
    ) -> GroupResult:
        """Where a successor goes beside the group, which is then deleted. If it fits nowhere, that stays."""
        successor = replace(successor_of(request), avoids=avoids)
        self.decide([successor])
        result = self.result_of(successor, planned)
        self.delete(request if result.fits else successor)
        return replace(result, name=request.name)

    def fits(self, request: GroupRequest) -> bool:
        decision = self._decisions[request.uid]
        nodes = {name: pin.node for name, pin in decision.pins.items()}
        return decision.placed and all(pod.surge or nodes.get(pod.name) for pod in request.wanted)

    def is_unpinned(self, request: GroupRequest) -> bool:
        """Whether the controller would leave its nodes to kube-scheduler, as asked or for its claims."""
        return request.pin == "None" or (
            has_unmodelled_claims(self.engine.state, request) and not request.needs_pins
        )

    def decision(self, request: GroupRequest) -> Decision:
        return self._decisions[request.uid]

    def result_of(self, request: GroupRequest, planned: bool) -> GroupResult:
        decision, fits = self._decisions[request.uid], self.fits(request)
        nodes = {name: pin.node for name, pin in decision.pins.items()}
        places = [(nodes.get(pod.name, ""), pod.role, True) for pod in request.wanted]
        places += [
            (pod.node or pod.planned_node, pod.labels.get(keys.ROLE_NAME, ""), False)
            for pod in self.pods_of(request)
            if not (pod.finished or pod.terminating)
        ]
        counts = Counter(place for place in places if place[0])
        assignments = [PodsOnNode(node, role, pods, new) for (node, role, new), pods in counts.items()]
        unplanned = fits and (not planned or self.is_unpinned(request))
        return GroupResult(
            name=request.name,
            fits=fits,
            placed="Unplanned" if unplanned else decision.reason,
            message=decision.text,
            pods=sum(role.pods for role in request.roles.values()),
            gpus=gpus_of(self.engine.state, request),
            domains=self._domains(decision, assignments),
            assignments=sorted(assignments, key=lambda each: (natural(each.node), each.role, each.new)),
        )

    def explained(self, request: GroupRequest, result: GroupResult) -> GroupResult:
        explanation = self.engine.explain(request.uid, NOW)
        return replace(result, reasons=list(explanation.reasons), nearest=list(explanation.nearest))

    def moves(self, request: RebalanceRequest) -> tuple[Relocation, ...]:
        return self.engine.survey(request, NOW, most=len(request.groups)) or ()

    def _domains(self, decision: Decision, assignments: Sequence[PodsOnNode]) -> dict[str, list[str]]:
        """Those of the group's policies, and its zones."""
        labels: list[Mapping[str, str]] = [self._labels.get(each.node, {}) for each in assignments]
        zones = sorted({each[keys.ZONE] for each in labels if keys.ZONE in each})
        return ({keys.ZONE: zones} if zones else {}) | decision.domains
