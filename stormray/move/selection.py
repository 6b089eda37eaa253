"""The groups that `stormray move` is meant to move, and why some of them cannot."""

import difflib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from reconciler.api import keys
from reconciler.api.cluster_views import Node, decode_node
from reconciler.api.disruption import nodes_in
from reconciler.api.errors import StormrayError
from reconciler.api.pins import PlacementDefaults
from reconciler.api.pods.scheduling_rules import NodeTerm, Requirement, equalities
from reconciler.api.text import listed
from reconciler.api.views import Document, as_json, decode_document, decode_pod
from reconciler.kube.errors import ApiError, Forbidden
from reconciler.kube.resources import NODES, PODS, ROLESETS, STORMSERVICES
from reconciler.placement.cluster.node_health import DRAINING, has_taint
from reconciler.plan.roleset.placement_request import is_planned
from reconciler.plan.roleset.snapshot import spec_if_valid
from reconciler.plan.roleset.status_summary import summary_of
from stormray.common.connection import ScopedClient, labelled, views
from stormray.move.report import GroupMove
from stormray.topology.tree import natural

_EQUALITY = re.compile(r"\s*([\w./-]+)\s*==?\s*([\w.-]*)\s*")


@dataclass
class Target:
    """A selected RoleSet, and what has become of its move."""

    roleset: Document
    move: GroupMove
    # The nodes that its successor must keep off. None stands for its own.
    avoids: NodeTerm | None = None


@dataclass
class Selection:
    """The groups that a command line means, and the nodes that it names, if it does."""

    targets: list[Target] = field(default_factory=list)
    nodes: list[str] = field(default_factory=list)


async def select_roleset(scope: ScopedClient, name: str, defaults: PlacementDefaults) -> Selection:
    rolesets = await views(scope.client, ROLESETS, decode_document, scope.namespace)
    if not (found := [each for each in rolesets if each.name == name]):
        raise StormrayError(_no_such_roleset(scope, name, rolesets))
    if len(found) > 1:
        places = ", ".join(each.namespace for each in found)
        raise StormrayError(f"{name} is a RoleSet in namespaces {places}; choose one with -n")
    roleset, own = found[0], ScopedClient(scope.client, found[0].namespace)
    on = (await nodes_by_group(own, labelled(keys.ROLESET_NAME, name))).get((roleset.namespace, name), [])
    target = _target(roleset, on, await _services(own))
    if target.move.state == "Selected" and not _is_pinned(roleset, defaults):
        try:
            nodes = await views(scope.client, NODES, decode_node)
        except Forbidden:
            return Selection([target])  # The controller will say whether it can.
        if not any(has_taint(each, DRAINING) for each in nodes if each.name in on):
            _refuse_unpinned(target, on)
    return Selection([target])


async def select_nodes(
    scope: ScopedClient, names: Sequence[str], selector: str | None, defaults: PlacementDefaults
) -> Selection:
    """The groups with a pod on a node that has one of the `names`, or else that the selector matches."""
    nodes = {each.name: each for each in await views(scope.client, NODES, decode_node)}
    for name in (each for each in names if each not in nodes):
        raise StormrayError(f"no node named {name}{_similar(name, nodes)}")
    named = set(names or await _matching(scope, selector or ""))
    chosen = sorted(named, key=natural)
    uncordoned = [name for name in chosen if name in nodes and not has_taint(nodes[name], DRAINING)]
    term = _label_term(selector) or _name_term(chosen)
    on, services = await nodes_by_group(scope), await _services(scope)
    selection = Selection(nodes=chosen)
    for roleset in await views(scope.client, ROLESETS, decode_document, scope.namespace):
        if not named.isdisjoint(own := on.get((roleset.namespace, roleset.name), [])):
            selection.targets.append(target := _target(roleset, own, services))
            target.avoids = _joined(term, roleset, nodes.values())
            if target.move.state == "Selected" and uncordoned and not _is_pinned(roleset, defaults):
                _refuse_unpinned(target, uncordoned)
    selection.targets.sort(key=lambda each: (each.move.namespace, each.move.service, each.move.name))
    return selection


async def nodes_by_group(
    scope: ScopedClient, selector: str = keys.ROLESET_NAME, terminating: bool = True
) -> dict[tuple[str, str], list[str]]:
    """By namespace and RoleSet, the nodes that its pods run on or are pinned to."""
    found = defaultdict(set)
    for pod in await views(scope.client, PODS, decode_pod, scope.namespace, selector):
        node = pod.node or pod.annotations.get(keys.PLANNED_NODE)
        if node and not pod.finished and (terminating or not pod.terminating):
            found[pod.namespace, pod.labels[keys.ROLESET_NAME]].add(node)
    return {key: sorted(nodes, key=natural) for key, nodes in found.items()}


async def _services(scope: ScopedClient) -> dict[str, Document]:
    return {e.uid: e for e in await views(scope.client, STORMSERVICES, decode_document, scope.namespace)}


async def _matching(scope: ScopedClient, selector: str) -> list[str]:
    try:
        found = await views(scope.client, NODES, decode_node, selector=selector)
    except ApiError as error:
        if error.code != 400:
            raise
        raise StormrayError(f"--selector {selector!r} is not a label selector: {error}") from error
    if not found:
        raise StormrayError(f"no node matches --selector {selector}; it selects nodes, not pods or RoleSets")
    return [each.name for each in found]


def _target(roleset: Document, nodes: list[str], services: Mapping[str, Document]) -> Target:
    owned = roleset.owner_kind == "StormService"
    move = GroupMove(
        namespace=roleset.namespace,
        name=roleset.name,
        service=roleset.owner_name if owned else "",
        requested=keys.MOVE_REQUESTED in roleset.annotations and not roleset.terminating,
        nodes=nodes,
    )
    service = services.get(roleset.owner_uid)
    if roleset.terminating or (service and service.terminating):
        move.state, move.message = "Terminating", "it is being deleted already"
    elif service is None:
        move.state, move.message = "Staying", "no StormService owns it, so nothing would create a successor"
    elif as_json(service.spec).get("movable") is False:
        move.state, move.message = "Staying", f"StormService {service.name} sets movable to false"
    return Target(roleset, move, nodes_in(roleset.annotations.get(keys.MOVE_REQUESTED, "")))


def _is_pinned(roleset: Document, defaults: PlacementDefaults) -> bool:
    if (spec := spec_if_valid(roleset.spec)) is None:
        return True
    planned = summary_of(roleset.status).placement is not None or is_planned(spec, defaults)
    needs_pins = spec.spec.spread_policy or any(role.nesting for role in spec.roles.values())
    return planned and bool(needs_pins or (spec.spec.pin or defaults.pin) != "None")


def _refuse_unpinned(target: Target, nodes: Sequence[str]) -> None:
    target.move.state = "Staying"
    target.move.message = "placement does not pin it, so only a cordon keeps its successor off a node"
    target.move.message += f"; cordon {listed(nodes)} first" if nodes else ""


def _label_term(selector: str | None) -> NodeTerm | None:
    """A selector of equalities is kept as it is: it stays short, and covers nodes that are added later."""
    parts = [_EQUALITY.fullmatch(each) for each in (selector or "").split(",")]
    pairs = {each[1]: each[2] for each in parts if each}
    return NodeTerm(equalities(pairs)) if len(pairs) == len(parts) else None


def _name_term(names: Iterable[str]) -> NodeTerm:
    return NodeTerm(match_fields=(Requirement("metadata.name", "In", tuple(sorted(names))),))


def _joined(term: NodeTerm, roleset: Document, nodes: Collection[Node]) -> NodeTerm:
    """An earlier request that names other nodes still holds."""
    if (earlier := nodes_in(roleset.annotations.get(keys.MOVE_REQUESTED, ""))) in (None, term):
        return term
    terms = (term, earlier)
    return _name_term(n.name for n in nodes if any(each and each.selects(n.name, n.labels) for each in terms))


def _no_such_roleset(scope: ScopedClient, name: str, rolesets: Sequence[Document]) -> str:
    if owned := sorted(each.name for each in rolesets if each.owner_name == name):
        return f"{name} is a StormService; name one of its RoleSets: {listed(owned)}"
    if heir := next((each for each in rolesets if each.annotations.get(keys.SUCCEEDS) == name), None):
        return f"no RoleSet named {name} {scope}; it has moved, and is now {heir.name}"
    return f"no RoleSet named {name} {scope}{_similar(name, [each.name for each in rolesets])}"


def _similar(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name.lower(), set(known))
    return f"; similar: {', '.join(close)}" if close else ""
