"""The production engine, run once on a cluster that holds still."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Struct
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


class PlacedPod(Struct, frozen=True):
    """A role's pods on one node."""

    node: str
    role: str
    pods: int
    # False for pods that are there already.
    new: bool


class Outcome(Struct, kw_only=True):
    name: str
    # Whether every pod has a node, or room on one.
    fits: bool
    # The reason of the Placed condition, or `Unplanned` if kube-scheduler alone chooses the nodes.
    placed: str
    message: str
    # At the group's desired size.
    pods: int
    gpus: int
    domains: dict[str, list[str]]
    seats: list[PlacedPod]
    reasons: list[str] = []
    nearest: list[NearestDomain] = []


class Simulator:
    def __init__(self, cluster: ClusterSnapshot, requests: Sequence[GroupRequest]) -> None:
        self._engine = Engine(_TIMING)
        for view in (*cluster.catalog, *cluster.nodes, *cluster.pods):
            self._engine.observe(None, view, _NOW)
        self._labels = {node.name: node.labels for node in cluster.nodes}
        self._members: dict[tuple[str, str], list[ClusterPod]] = defaultdict(list)
        for pod in cluster.pods:
            if (group := pod.labels.get(keys.ROLESET_NAME)) and not (pod.finished or pod.terminating):
                self._members[pod.namespace, group].append(pod)
        # Without pins the engine would not look for room, or would not say where it found some.
        asked = [replace(each, pin="Domain") if each.pin == "None" else each for each in requests]
        self._decisions = self._engine.decide(asked, _NOW)
        # A held group may use room that a later sibling has since kept for the whole service.
        if held := [each for each in asked if self._decisions[each.uid].reason == "Held"]:
            self._decisions |= self._engine.decide(held, _NOW)

    def outcome(self, request: GroupRequest, planned: bool) -> Outcome:
        decision, members = self._decisions[request.uid], self._members[request.namespace, request.name]
        nodes = {name: pin.node for name, pin in decision.pins.items()}
        fits = decision.placed and all(pod.surge or nodes.get(pod.name) for pod in request.wanted)
        places = [(nodes.get(pod.name, ""), pod.role, True) for pod in request.wanted]
        places += [
            (pod.node or pod.planned_node, pod.labels.get(keys.ROLE_NAME, ""), False) for pod in members
        ]
        counts = Counter(place for place in places if place[0])
        seats = [PlacedPod(node, role, pods, new) for (node, role, new), pods in counts.items()]
        unplanned = fits and (not planned or request.pin == "None")
        return Outcome(
            name=request.name,
            fits=fits,
            placed="Unplanned" if unplanned else decision.reason,
            message=decision.message,
            pods=sum(role.pods for role in request.roles.values()),
            gpus=sum(role.pods * gpus_in(role.shape.requests) for role in request.roles.values()),
            domains=self._domains(decision, seats),
            seats=sorted(seats, key=lambda seat: (natural(seat.node), seat.role, seat.new)),
        )

    def explained(self, request: GroupRequest, outcome: Outcome) -> Outcome:
        explanation = self._engine.explain(request.uid, _NOW)
        return replace(outcome, reasons=list(explanation.reasons), nearest=list(explanation.nearest))

    def moves(self, survey: RebalanceRequest) -> tuple[Relocation, ...]:
        return self._engine.survey(survey, _NOW, most=len(survey.groups)) or ()

    def _domains(self, decision: Decision, seats: Sequence[PlacedPod]) -> dict[str, list[str]]:
        """Those of the group's policies, and its zones."""
        labels: list[Mapping[str, str]] = [self._labels.get(seat.node, {}) for seat in seats]
        zones = sorted({each[keys.ZONE] for each in labels if keys.ZONE in each})
        return ({keys.ZONE: zones} if zones else {}) | decision.domains
