"""`stormray plan --without`: the nodes that are lost, and placing again the groups that had pods on them."""

import difflib
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from reconciler.api.cluster_views import Node
from reconciler.api.errors import StormrayError
from reconciler.api.placement import GroupRequest
from reconciler.api.text import listed
from stormray.simulate.changes import without_existing
from stormray.simulate.running import RunningGroup, RunningWorkloads
from stormray.simulate.simulator import GroupResult, Simulator
from stormray.topology.tree import natural

_SIMILAR = 3


def nodes_with(nodes: Sequence[Node], labels: Iterable[tuple[str, str]]) -> set[str]:
    """The names of the nodes that have any of the labels. Each label must be on some node."""
    found = set[str]()
    for key, value in labels:
        if not (names := {node.name for node in nodes if node.labels.get(key) == value}):
            raise StormrayError(f"--without: no node has the label {key}={value}; {_hint(nodes, key, value)}")
        found |= names
    return found


def _hint(nodes: Sequence[Node], key: str, value: str) -> str:
    if values := sorted({node.labels[key] for node in nodes if key in node.labels}, key=natural):
        by_folded = {each.casefold(): each for each in values}
        close = [by_folded[each] for each in difflib.get_close_matches(value.casefold(), by_folded)]
        return f"it has the values {listed(list(dict.fromkeys((*close, *values))))}"
    labels = {item for node in nodes for item in node.labels.items()}

    def likeness(name: str) -> float:
        forms = name.casefold(), name.casefold().rpartition("/")[2]
        return max(difflib.SequenceMatcher(None, key.casefold(), each).ratio() for each in forms)

    known = sorted({name for name, _ in labels}, key=lambda name: (-likeness(name), name))
    similar = [name for name in known if likeness(name) >= 0.7 or (name, value) in labels][:_SIMILAR]
    if similar:
        return f"similar: {listed([f'{e}={value}' if (e, value) in labels else e for e in similar])}"
    return f"the nodes have the labels {listed(known)}" if known else "the nodes have no labels"


def request_after(group: RunningGroup, lost: Collection[str]) -> GroupRequest:
    """What the group asks for once these nodes have gone."""
    left = [pod for pod in group.pods if pod.node and pod.node not in lost]
    return without_existing(replace(group.whole, nominated=None), left)[0]


def move_stranded(
    simulator: Simulator, damaged: Sequence[GroupRequest], running: RunningWorkloads
) -> dict[str, GroupResult | str]:
    """Moves whole the groups that cannot be completed in a domain that they require, as repair does.

    By UID, where each goes, or else why it cannot move. A successor must fit beside its group's other pods.
    """
    stranded = [each for each in damaged if could_be_stranded(each) and not simulator.fits(each)]
    found: dict[str, GroupResult | str] = {
        each.uid: f"{why}, so nothing moves it whole"
        for each in stranded
        if (why := why_it_stays(each, running))
    }
    left, before = [each for each in stranded if each.uid not in found], -1
    # What one leaves behind may be what another needs.
    while len(left) != before:
        before = len(left)
        for request in left:
            result = simulator.move(request)
            result.reasons = ["it cannot be completed where it is, so it moves whole"]
            found[request.uid] = (
                result if result.fits else f"nor can it move whole: a successor {result.message}"
            )
        left = [each for each in left if isinstance(found[each.uid], str)]
    # And a group that stays may now be completed.
    simulator.decide([each for each in damaged if not isinstance(found.get(each.uid), GroupResult)])
    return found


def why_it_stays(request: GroupRequest, running: RunningWorkloads) -> str:
    """Why a stranded group gets no successor. Empty if it does."""
    if request.standalone:
        return "no StormService owns it"
    service = running.service((request.namespace, request.service))
    return "its service is frozen" if service and service.frozen else ""


def could_be_stranded(request: GroupRequest) -> bool:
    """Whether it has served, and requires a domain."""
    policies = (request.colocation, *request.spread, *map(request.nesting, request.roles))
    return request.has_been_ready and any(each and each.required for each in policies)
