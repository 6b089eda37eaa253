"""Why pods did not fit, and the words for it in a `Placed` condition."""

from collections import Counter
from collections.abc import Container, Sequence

import numpy as np
from msgspec import Struct

from reconciler.api.placement import GroupRequest
from reconciler.api.pods.requests import is_accelerator
from reconciler.api.pods.scheduling_rules import NodeSelector, Requirement
from reconciler.api.text import amount_text, listed, noun, plural
from reconciler.placement.cluster.arrays import EVERY, Floats, Ints, Mask
from reconciler.placement.cluster.cache import ClusterCache
from reconciler.placement.cluster.domain_counts import by_population
from reconciler.placement.cluster.holders import holders_of
from reconciler.placement.devices.resources import EXCLUSIVE
from reconciler.placement.groups.group import Group
from reconciler.placement.groups.state import State
from reconciler.placement.solver.filters import CHANGING_AS_PODS_LAND, FILTERS, filter_nodes, fit_count
from reconciler.placement.solver.pod_classes import PodClass, total_requests
from reconciler.placement.solver.prefilter import usable_domains
from reconciler.placement.spread.policy import SpreadPolicyFilter, contradiction


class FitError(Struct, frozen=True):
    """Pods that fit in no one domain of `key`, or in none of `domains`. No key means anywhere.

    Most are never read, so it is worded only on demand. That must happen before its attempt is undone.
    """

    classes: Sequence[PodClass]
    key: str
    domains: Sequence[str]

    def under_policies(
        self, state: State, group: Group, policies: Sequence[SpreadPolicyFilter]
    ) -> tuple[str, str]:
        """`worded`, with what the group's policies had ruled out beforehand."""
        if missing := missing_objects(state, group.request, {each.role for each in self.classes}):
            return missing, ""
        if outside := role_outside_domains(state, group.request):
            return outside
        if self.classes[0].role in group.request.exempt:
            return self.worded(state.cache)
        limits = [each for each in policies if each.policy.required and not each.occupied]
        for each in limits:
            if not each.policy.domains and (unknown := state.topology.unknown_key(each.policy.key)):
                return f"spreadPolicy cannot place it: {unknown}", ""
        if conflict := contradiction(state, group, limits):
            return conflict, ""
        narrow = (each for each in limits if not each.allowed.any() or (each.counted & ~each.allowed).any())
        message, advice = self.worded(state.cache)
        return "; ".join((message, *(each.limit() for each in narrow))), advice

    def worded(self, cache: ClusterCache) -> tuple[str, str]:
        """What is short, and the advice: any node at all, else a resource, else nodes for some pods."""
        for pods in (each for each in self.classes if each.info.missing):
            return f"role {pods.role} {pods.info.missing}", ""
        area = _Area(cache, self.key, self.domains, self.classes[0].within, self.classes)
        demand = total_requests((each, each.count) for each in self.classes)
        names = sorted(
            (name for name in demand if not name.startswith(EXCLUSIVE)),
            key=lambda name: (not is_accelerator(name), _is_standard(name), name == "pods", name),
        )
        needs = {name: f"needs {amount_text(name, demand[name])} {name}{area.where}" for name in names}
        if obstacle := self._no_node(cache):
            return f"{needs[names[0]]}; {obstacle}", ""
        if apart := self._in_different_domains(cache):
            return f"{needs[names[0]]}; {apart[0]}", apart[1]
        usable = [(dict(each.info.shape.requests), filter_nodes(cache, each, EVERY)) for each in self.classes]
        for name in names:
            nodes = np.logical_or.reduce([mask for requests, mask in usable if name in requests])
            best, free = area.best(np.maximum(cache.table.free(name), 0) * nodes)
            if free < demand[name]:
                has = f"{best} has {amount_text(name, free)} free{self._ruled_out(cache, area)}"
                remedy = f"free or add {amount_text(name, demand[name] - free)} there"
                return f"{needs[name]}; {has}", self._advice(cache, name, nodes & area.named, remedy)
        if few := self._too_few_nodes(cache, area):
            nodes = np.logical_or.reduce([mask for _, mask in usable]) & area.named
            return few, self._advice(cache, names[0], nodes, "free or add nodes there that fit these pods")
        return f"{needs[names[0]]}; {self._together(cache)}", ""

    def _advice(self, cache: ClusterCache, resource: str, nodes: Mask, remedy: str) -> str:
        holders = holders_of(cache, resource, nodes, self.classes[0].namespace)
        return f"the rest is held by {holders}; {remedy}" if holders else remedy

    def _in_different_domains(self, cache: ClusterCache) -> tuple[str, str] | None:
        """Says so if each role has its nodes, and no domain has some of every role's."""
        if not self.key:
            return None
        topology = cache.table.topology
        selected = {pods.role: topology.selected(pods.info.shape.required_nodes) for pods in self.classes}
        reached = [topology.domains(self.key).reached_by(nodes)[:-1] for nodes in selected.values()]
        if len(reached) < 2 or np.logical_and.reduce(reached).any():
            return None
        apart = f"no {noun(self.key)} has nodes for each of the roles {listed(sorted(selected))}"
        return apart, _exempting(self.classes[-1].role)

    def _no_node(self, cache: ClusterCache) -> str:
        if not cache.table.row:
            return "the cluster has no nodes"
        labels = filter(None, (self.key, *(key for pods in self.classes for key in pods.keys)))
        closed = (each.no_node(cache, pods) for pods in self.classes for each in FILTERS)
        return next(filter(None, (*map(cache.table.topology.unknown_key, labels), *closed)), "")

    def _too_few_nodes(self, cache: ClusterCache, area: "_Area") -> str:
        for pods in self.classes:
            areas, replica = [area], pods.replica
            if replica and replica.strict:
                areas.append(_Area(cache, replica.key, by_population(replica.members), area.nodes(), [pods]))
            counts = fit_count(cache, pods, EVERY) * area.nodes()
            for each in areas:
                best, count = each.best(counts)
                if count < pods.count:
                    asked = (each for each in pods.info.shape.requests if not each[0].startswith(EXCLUSIVE))
                    size = ", ".join(f"{amount_text(n, a)} {n}" for n, a in asked if n != "pods")
                    what = f"{plural(pods.count, 'pod')} of role {pods.role}" + (size and f" ({size} each)")
                    has = f"{best} has room for {count}{self._ruled_out(cache, each)}"
                    return f"needs room for {what}{each.where}; {has}"
        return ""

    def _together(self, cache: ClusterCache) -> str:
        """Why pods do not fit together, when each class would fit alone."""
        for pods in self.classes:
            if pods.spread and pods.spread.refusal:
                return pods.spread.refusal
        for pods in self.classes:
            if pods.replica and pods.replica.strict:
                return f"not every replica of role {pods.role} finds room in one {noun(pods.replica.key)}"
        for each in CHANGING_AS_PODS_LAND:
            if any(each.applies(cache, pods) for pods in self.classes):
                return f"{each.reason} need more nodes than have room"
        asked = Counter(each for pods in self.classes for each in pods.info.shape.requests)
        for (name, amount), classes in asked.items():
            extra = not (_is_standard(name) or is_accelerator(name))
            if classes > 1 and extra and cache.table.topology.allocatable(name).max() == amount == 1:
                return f"each pod takes a node's only {name}, and too few nodes have room"
        return "what is free is scattered over nodes in pieces that do not fit the pods together"

    def _ruled_out(self, cache: ClusterCache, area: "_Area") -> str:
        """Why capacity that looks free was not counted."""
        reasons: dict[str, None] = {}
        for pods in self.classes:
            passes = {each: each.passes(cache, pods, EVERY) for each in FILTERS if each.applies(cache, pods)}
            free = np.logical_and.reduce(
                [area.nodes(), *(passes[each] for each in passes if not each.reason)]
            )
            left = free
            for each, mask in passes.items():
                # Other pods are blamed only for a node that would otherwise do.
                blamed, wasted = (left if each.reads_other_pods else free) & ~mask, each.wastes(cache, pods)
                if blamed.any() or (wasted is not None and (wasted & area.nodes()).any()):
                    reasons[each.reason] = None
                left = left & mask
        return f", not counting nodes ruled out by {' and by '.join(reasons)}" if reasons else ""


class _Area:
    """Where the pods could go: anywhere, in any one domain, or in the domain that they have."""

    def __init__(
        self,
        cache: ClusterCache,
        key: str,
        domains: Sequence[str],
        within: Mask | None,
        classes: Sequence[PodClass],
    ) -> None:
        self._topology, self._shapes = cache.table.topology, [pods.info.shape for pods in classes]
        self._within = cache.table.topology.present if within is None else within
        # The nodes of the place that `best` named last.
        self.named = self._within
        self._domains = cache.table.topology.domains(key) if key else None
        self._own = domains[0] if domains else None
        self.where = key and (f" in {noun(key)} {domains[0]}" if domains else f" in one {noun(key)}")

    def best(self, per_row: Ints) -> tuple[str, int]:
        """The subject of a sentence about the place that has most, and how much that is."""
        if (domains := self._domains) is None:
            return "the cluster", int(per_row.sum(dtype=np.float64))
        totals: Floats = domains.total(per_row)[:-1]
        if self._own is not None:
            self.named = self.nodes()
            return "it", int(totals[domains.number[self._own]]) if self._own in domains.number else 0
        inside = domains.total(self._within)[:-1] > 0
        usable = usable_domains(self._topology, domains, self._shapes, inside)
        number = int(np.where(usable if usable.any() else inside, totals, -1).argmax())
        self.named = domains.of_row == number
        return f"the best, {domains.values[number]},", int(totals[number])

    def nodes(self) -> Mask:
        if self._domains and self._own in self._domains.number:
            inside: Mask = self._domains.of_row == self._domains.number[self._own]
            return self._within & inside
        return self._within


def _is_standard(resource: str) -> bool:
    """Whether it is neither an extended resource nor one that counts DRA devices."""
    return not any(sign in resource for sign in "/. ")


def missing_objects(state: State, request: GroupRequest, roles: Container[str]) -> str:
    """Names the first claim template or device class that one of the roles needs and that does not exist."""
    for name, role in request.roles.items():
        if name in roles and (missing := state.pod_info(request, role.shape).missing):
            return f"role {name} {missing}"
    return ""


def role_outside_domains(state: State, request: GroupRequest) -> tuple[str, str] | None:
    """The message and advice for a role whose nodes all lack a label that the group is required to share."""
    topology = state.topology
    required = [each.key for each in (request.colocation, *request.spread) if each and each.required]
    for name, role in request.roles.items():
        selectors = state.pod_info(request, role.shape).selectors
        if not (role.pods and selectors and name not in request.exempt and len(request.roles) > 1):
            continue
        nodes = topology.selected(selectors)
        for key in required if nodes.any() else ():
            if topology.domains(key).values and not (nodes & topology.carrying((key,))).any():
                chosen = f"the nodes that role {name} selects ({_selector_text(selectors)})"
                return f"{chosen} lack the label {key}", _exempting(name)
    return None


def _exempting(role: str) -> str:
    return f"to run it apart from the others, set colocate: false in roleOptions.{role}"


def _selector_text(selectors: Sequence[NodeSelector]) -> str:
    """As kubectl takes a selector."""

    def written(each: Requirement) -> str:
        if each.operator == "In" and len(each.values) == 1:
            return f"{each.key}={each.values[0]}"
        return f"{each.key} {each.operator} {listed(each.values)}".rstrip()

    return ", ".join(
        " or ".join(",".join(map(written, term.match_expressions + term.match_fields)) for term in selector)
        for selector in selectors
    )
