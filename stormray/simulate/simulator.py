"""The production engine, run once on a snapshot of a cluster."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.cluster_views import ClusterPod
from reconciler.api.placement import Decision, GroupRequest, NearestDomain, RebalanceRequest, Relocation
from reconciler.placement.engine import Engine, Timing
from stormray.inventory.snapshot import ClusterSnapshot
from stormray.topology.tree import gpus_in, natural

# A new placement actor waits for the shards to ask again about running groups. Here none will.
_TIMING = Timing(recovery=0)
_NOW = 0.0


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


class Simulator:
    """An engine that has decided all the requests, and can then be asked about each."""

    def __init__(self, cluster: ClusterSnapshot, requests: Sequence[GroupRequest]) -> None:
        self._engine = Engine(_TIMING)
        for view in (*cluster.catalog, *cluster.nodes, *cluster.pods):
            self._engine.observe(None, view, _NOW)
        self._labels = {node.name: node.labels for node in cluster.nodes}
        self._members: dict[tuple[str, str], list[ClusterPod]] = defaultdict(list)
        for pod in cluster.pods:
            if (group := pod.labels.get(keys.ROLESET_NAME)) and not (pod.finished or pod.terminating):
                self._members[pod.namespace, group].append(pod)
        # Without pins the engine would not look for capacity, or would not say where it found some.
        asked = [replace(each, pin="Domain") if each.pin == "None" else each for each in requests]
        self._decisions = self._engine.decide(asked, _NOW)
        # A held group may use capacity that a later sibling has since reserved for the whole service.
        if held := [each for each in asked if self._decisions[each.uid].reason == "Held"]:
            self._decisions |= self._engine.decide(held, _NOW)

    def result_of(self, request: GroupRequest, planned: bool) -> GroupResult:
        decision, members = self._decisions[request.uid], self._members[request.namespace, request.name]
        nodes = {name: pin.node for name, pin in decision.pins.items()}
        fits = decision.placed and all(pod.surge or nodes.get(pod.name) for pod in request.wanted)
        places = [(nodes.get(pod.name, ""), pod.role, True) for pod in request.wanted]
        places += [
            (pod.node or pod.planned_node, pod.labels.get(keys.ROLE_NAME, ""), False) for pod in members
        ]
        counts = Counter(place for place in places if place[0])
        assignments = [PodsOnNode(node, role, pods, new) for (node, role, new), pods in counts.items()]
        unplanned = fits and (not planned or request.pin == "None")
        return GroupResult(
            name=request.name,
            fits=fits,
            placed="Unplanned" if unplanned else decision.reason,
            message=decision.text,
            pods=sum(role.pods for role in request.roles.values()),
            gpus=sum(role.pods * gpus_in(role.shape.requests) for role in request.roles.values()),
            domains=self._domains(decision, assignments),
            assignments=sorted(assignments, key=lambda each: (natural(each.node), each.role, each.new)),
        )

    def explained(self, request: GroupRequest, result: GroupResult) -> GroupResult:
        explanation = self._engine.explain(request.uid, _NOW)
        return replace(result, reasons=list(explanation.reasons), nearest=list(explanation.nearest))

    def moves(self, request: RebalanceRequest) -> tuple[Relocation, ...]:
        return self._engine.survey(request, _NOW, most=len(request.groups)) or ()

    def _domains(self, decision: Decision, assignments: Sequence[PodsOnNode]) -> dict[str, list[str]]:
        """Those of the group's policies, and its zones."""
        labels: list[Mapping[str, str]] = [self._labels.get(each.node, {}) for each in assignments]
        zones = sorted({each[keys.ZONE] for each in labels if keys.ZONE in each})
        return ({keys.ZONE: zones} if zones else {}) | decision.domains
