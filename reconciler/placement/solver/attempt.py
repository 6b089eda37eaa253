"""One try at assigning some of a group's pods to nodes. It is committed whole or leaves no trace."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import starmap

from msgspec import Struct

from reconciler.api.placement import PendingPod
from reconciler.api.pods.scheduling_rules import PodTerm
from reconciler.placement.cluster.allocations import Allocation
from reconciler.placement.cluster.arrays import EVERY, Floats, Ints, Mask
from reconciler.placement.cluster.cache import Transaction
from reconciler.placement.cluster.topology import Domains
from reconciler.placement.groups.colocation import (
    ColocationDomains,
    colocation_domains,
    colocation_set,
    is_service_wide,
    required_value,
    siblings_of,
)
from reconciler.placement.groups.group import Group
from reconciler.placement.groups.location import current_domains
from reconciler.placement.groups.reservations import Borrowed
from reconciler.placement.groups.state import State
from reconciler.placement.solver.bin_packing import Assignment, TentativeAssignment
from reconciler.placement.solver.domain_search import DomainSearch, in_fewest
from reconciler.placement.solver.fit_error_message import FitError
from reconciler.placement.solver.pinning import reserve_pins
from reconciler.placement.solver.pod_classes import PodClass, pod_classes_of
from reconciler.placement.solver.prefilter import with_enough_devices
from reconciler.placement.solver.relaxations import Relaxation
from reconciler.placement.spread.policy import SpreadPolicyFilter, intersection_ranks, open_nodes


class _Part(Struct, frozen=True):
    """The pods of one colocation set, and the domains that they are tied to."""

    term: PodTerm | None
    classes: list[PodClass]
    found: ColocationDomains
    tied_to: list[str]


class Attempt:
    """A search for nodes for `pods`, under one relaxation of their group's preferences.

    It works from the outside in: a domain of each spread policy, a domain for each colocation set, and then
    the nodes. Each public method runs it, and one attempt runs once.
    """

    def __init__(
        self,
        state: State,
        group: Group,
        pods: Sequence[PendingPod],
        relaxation: Relaxation,
        now: float,
        inherited: Mapping[str, list[str]] | None = None,
    ) -> None:
        """`inherited` has, by role, the nodes that were kept for the group as a successor."""
        self._inherited = inherited
        self._state, self._group, self._pods, self._now = state, group, pods, now
        self._request, self._cache, self._relaxation = group.request, state.cache, relaxation
        self._transaction, self._borrowed = Transaction(state.cache), Borrowed()
        self._tentative = TentativeAssignment(self._transaction)
        # By role, the pods to find capacity for although they are not among `pods`.
        self._unasked = self._count_unasked() if relaxation.whole else {}
        self._policies = [
            SpreadPolicyFilter(state, group, each, relaxation.afresh, relaxation.split)
            for each in self._request.spread
            if each.required or not relaxation.straddle
        ]
        # The only nodes that it may use.
        self._only: Mask | None = None

    def commit(self) -> bool:
        """Reserves capacity for the pods, if they all fit."""
        with self._transaction:
            if self._run():
                return False
            self._transaction.commit()
        assignments = self._tentative.assignments
        if self._borrowed:
            used = Counter((each.pod_class.role, each.allocation.node) for each in assignments)
            self._borrowed.spend(self._cache, used)
        reserve_pins(self._state, self._group, assignments, self._now + self._state.timing.reservation)
        for assignment in assignments:
            if assignment.pod is None:
                self._keep(assignment)
        return True

    def would_fit(self) -> bool:
        with self._transaction:
            return self._run() is None

    def nodes(self) -> frozenset[str] | None:
        """The nodes that the pods would get. None if they do not fit."""
        return None if (found := self.allocations()) is None else frozenset(each.node for each in found)

    def allocations(self) -> list[Allocation] | None:
        """What the pods would take. None if they do not fit."""
        with self._transaction:
            return None if self._run() else [each.allocation for each in self._tentative.assignments]

    def why_not(self) -> tuple[str, str]:
        """What is missing, for the pods that have no names yet too, and the advice. Empty if nothing is."""
        self._unasked = self._unasked or dict(self._request.unnamed)
        with self._transaction:
            error = self._run()
            return error.under_policies(self._state, self._group, self._policies) if error else ("", "")

    def why_not_in(self, key: str, domain: str) -> str:
        """What is missing in one domain. Empty if nothing is."""
        domains = self._state.topology.domains(key)
        self._only = domains.of_row == domains.number[domain]
        with self._transaction:
            error = self._run()
            return FitError(error.classes, key, [domain]).worded(self._cache)[0] if error else ""

    def shares(self, domains: Domains) -> Floats:
        """By domain, how much of the demand it has capacity for."""
        with self._transaction:
            classes = [each for part in self._parts() for each in part.classes]
            return DomainSearch(self._tentative, classes, domains, None).shares()

    def _run(self) -> FitError | None:
        if self._request.spread:
            error = self._assign_spread(list(self._parts()))
        else:
            error = self._assign_all(self._parts())
        return error or (self._assign_exempt() if self._request.exempt else None)

    def _assign_exempt(self) -> FitError | None:
        """Assigns the roles that need not share the group's domains, to any nodes."""
        self._only = None
        classes = self._classes([role for role in self._roles() if role in self._request.exempt], False)
        if not classes or self._tentative.pack(classes, self._state.topology.by_name):
            return None
        return FitError(classes, "", [])

    def _assign_spread(self, parts: list[_Part]) -> FitError | None:
        """Assigns all parts in one domain of each spread key, trying the emptiest first."""
        request, policies, table = self._request, self._policies, self._cache.table
        classes = [each for part in parts for each in part.classes]
        classes.sort(key=lambda each: each.info.size, reverse=True)
        if not (classes and policies):
            return self._assign_all(parts)
        nodes = open_nodes(policies) if self._only is None else open_nodes(policies) & self._only
        domains = table.topology.intersections(tuple([each.policy.key for each in policies]))

        def pack(rows: Ints) -> bool:
            # A policy allows all of an intersection or none of it.
            number = int(domains.of_row[rows[0]])
            inside = table.topology.mask((domains, number), lambda: domains.of_row == number)
            _confine(classes, inside if self._only is None and nodes[rows[0]] else inside & nodes)
            if error := self._assign_all(parts):
                self._tentative.undo()
            _confine(classes, nodes)
            return error is None

        ranks = intersection_ranks(policies, domains)
        if request.colocation and is_service_wide(request):
            # The service's other groups must follow this one, so it starts where most is free.
            outer = table.topology.domains(request.colocation.key)
            ranks.append(-domains.highest(outer.total(table.free_accelerators(EVERY))[outer.of_row]))
        _confine(classes, nodes)
        search = DomainSearch(self._tentative, classes, domains, None, pack)
        if not self._lacks_devices(parts) and search.in_one(
            most_free=not self._relaxation.whole, ranks=ranks
        ):
            return None
        if request.required_key and len(parts) == 1 and nodes.any():
            return FitError(classes, request.required_key, parts[0].tied_to)
        choices = policies[0].choices()
        return FitError(classes, policies[0].policy.key, choices if len(choices) == 1 else [])

    def _lacks_devices(self, parts: list[_Part]) -> bool:
        """Whether no domain has the devices for the first part, so that none of a spread need be tried."""
        part, tentative = parts[0], self._tentative
        if part.term is None or self._relaxation.split or tentative.spreads or not part.classes:
            return False
        if not (part.classes[0].info.scarce and all(each.left for each in part.classes)):
            return False
        demand = [(each.info.devices, each.left) for each in part.classes]
        domains = self._state.topology.domains(part.term.key)
        return not with_enough_devices(self._cache.table, domains, demand)[:-1].any()

    def _assign_all(self, parts: Iterable[_Part]) -> FitError | None:
        for part in parts:
            if not self._assign(part):
                key = self._request.required_key
                return FitError(part.classes, key, part.tied_to if key else [])
        return None

    def _assign(self, part: _Part) -> bool:
        request, relaxation, tentative = self._request, self._relaxation, self._tentative
        topology, classes = self._cache.table.topology, part.classes
        if part.term is None:
            if not relaxation.straddle:
                return tentative.pack(classes, topology.by_name)
            domains = topology.domains(next(each.key for each in request.spread if not each.required))
            occupied = domains.numbers(current_domains(self._state, self._group, domains.key))
            return in_fewest(tentative, classes, domains, occupied)

        domains = topology.domains(part.term.key)
        if relaxation.split:
            # A group is better off whole beside its service than straddling the service's border.
            apart = is_service_wide(request) and not any(self._group.allocations())
            numbers = domains.numbers(part.tied_to)
            return (
                any(tentative.pack(classes, domains.rows(number)) for number in numbers)
                or (apart and DomainSearch(tentative, classes, domains, None).in_one(most_free=True))
                or in_fewest(tentative, classes, domains, numbers)
            )
        if part.tied_to:
            usable = [each for each in part.tied_to if not request.required_key or part.found.accepts(each)]
            return any(tentative.pack(classes, domains.rows(number)) for number in domains.numbers(usable))
        search = DomainSearch(tentative, classes, domains, siblings_of(request, part.term.key))
        most_free = not relaxation.whole or bool(request.spread and is_service_wide(request))
        return search.in_one(most_free, barred=part.found.occupied)

    def _roles(self) -> list[str]:
        """Those that it must find nodes for, the largest pods first."""
        request = self._request
        shapes = {name: request.roles[name].shape for name in self._unasked}
        for pod in self._pods:
            shapes[pod.role] = pod.shape
        sizes = [(self._state.pod_info(request, shape).size, role) for role, shape in shapes.items()]
        return [role for _, role in sorted(sizes, reverse=True)]

    def _parts(self) -> Iterator[_Part]:
        """One for each colocation set, the largest pods first. Each is made only when its turn comes."""
        request = self._request
        roles = [role for role in self._roles() if role not in request.exempt]
        if request.colocation is None or request.colocation.scope != "Role":
            return starmap(self._part, [(colocation_set(request, ""), roles)] if roles else [])
        return (self._part(colocation_set(request, role), [role]) for role in roles)

    def _part(self, term: PodTerm | None, roles: list[str]) -> _Part:
        request, relaxation = self._request, self._relaxation
        if term is None:
            return _Part(None, self._classes(roles, for_service=False), ColocationDomains([], []), [])
        found = colocation_domains(self._cache.pod_index, request, term)
        tied_to = found.occupied or self._required_by_pods(term) or found.anchors
        # A service's first group reserves capacity beside it for the others, unless they must spread.
        first = is_service_wide(request) and relaxation.whole and not (relaxation.split or found.occupied)
        return _Part(term, self._classes(roles, for_service=first and not request.spread), found, tied_to)

    def _required_by_pods(self, term: PodTerm) -> list[str]:
        """The domains that the colocation set's delegated pods insist on."""
        if self._relaxation.afresh or not self._group.pods:
            return []
        pods = [each.pod for each in self._group.unpinned_pending()]
        values = {required_value(pod, term.key) for pod in pods if term.selects(pod.namespace, pod.labels)}
        return sorted(value for value in values if value is not None)

    def _count_unasked(self) -> dict[str, int]:
        known = {} if self._relaxation.afresh else self._group.pods_by_role()
        roles = self._request.roles.items()
        return {name: missing for name, role in roles if (missing := role.pods - known.get(name, 0)) > 0}

    def _classes(self, roles: list[str], for_service: bool) -> list[PodClass]:
        """The demand of some roles. The capacity that was reserved for it is freed."""
        request, pods = self._request, [pod for pod in self._pods if pod.role in roles]
        undisturbed = {role: self._leave_reserved(role, pods) for role in roles} if request.unnamed else {}
        extra = {role: self._unasked.get(role, 0) for role in roles}
        kept: dict[str, list[str]] = {}
        own, shared = self._group.reserved, self._group.service.reserved
        for role in roles if shared.by_role or own.by_role or for_service else ():
            number = extra[role] + sum(pod.role == role and not pod.surge for pod in pods)
            most = len(own.by_role.get(role, ())) - undisturbed.get(role, 0)
            kept[role] = self._borrowed.take(self._transaction, own, role, most)
            most = len(shared) if for_service else number - len(kept[role])
            kept[role] += self._borrowed.take(self._transaction, shared, role, most)
            if for_service and role in request.roles:
                extra[role] += request.roles[role].pods * max(0, request.service_replicas - 1)
        if self._inherited:
            anywhere = [node for nodes in self._inherited.values() for node in nodes]
            kept = {role: kept.get(role, []) + self._inherited.get(role, anywhere) for role in roles}
        loose = self._relaxation.loose
        classes = pod_classes_of(self._state, self._group, pods, extra, kept, self._now, loose)
        for pod_class in classes:
            pod_class.within = self._only
            if pod_class.spread:
                self._tentative.spreads[pod_class.spread] = None
        return classes

    def _leave_reserved(self, role: str, pods: Sequence[PendingPod]) -> int:
        """Takes unnamed pods that have capacity out of the demand, or each request would assign them anew."""
        if self._relaxation.afresh or role not in self._unasked:
            return 0
        kept = len(self._group.reserved.by_role.get(role, ())) - sum(pod.role == role for pod in pods)
        count = max(min(kept, self._unasked[role]), 0)
        self._unasked[role] -= count
        return count

    def _keep(self, assignment: Assignment) -> None:
        """Hands an assignment that is for no named pod to its group, or else to its service."""
        group, role, timing = self._group, assignment.pod_class.role, self._state.timing
        if self._unasked.get(role, 0) > 0:
            self._unasked[role] -= 1
            reserved = group.reserved
        else:
            reserved = group.service.reserved
        reserved.keep(role, assignment.allocation)
        reserved.expires = self._now + timing.spare


def _confine(classes: Sequence[PodClass], nodes: Mask) -> None:
    for pod_class in classes:
        pod_class.within = nodes
