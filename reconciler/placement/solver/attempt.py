"""One try at seating some of a group's pods. It is committed whole or leaves no trace."""

from collections import Counter
from collections.abc import Sequence
from itertools import starmap

from msgspec import Struct

from reconciler.api.placement import PendingPod
from reconciler.api.pods.scheduling_rules import PodTerm
from reconciler.placement.cluster.allocations import Allocation
from reconciler.placement.cluster.text import unknown_key
from reconciler.placement.cluster.topology import EVERY, Domains, Floats, Ints, Mask
from reconciler.placement.groups.colocation import (
    ColocationDomains,
    colocation_domains,
    colocation_set,
    is_service_wide,
    required_value,
    siblings_of,
)
from reconciler.placement.groups.group import Group, Reservation, ReservedCapacity
from reconciler.placement.groups.location import current_domains
from reconciler.placement.groups.pins import pin_for
from reconciler.placement.groups.state import State
from reconciler.placement.solver.bin_packing import Assignment, TentativeAssignment
from reconciler.placement.solver.domain_search import Search, in_fewest
from reconciler.placement.solver.filters import PodClass
from reconciler.placement.solver.fit_error import explain
from reconciler.placement.solver.pod_classes import pod_classes_of
from reconciler.placement.solver.relaxations import Relaxation
from reconciler.placement.spread.policy import SpreadPolicyFilter, cell_ranks, contradiction, open_nodes


class _Part(Struct, frozen=True):
    """The pods of one cohort, and the domains that they are tied to."""

    cohort: PodTerm | None
    batches: list[PodClass]
    found: ColocationDomains
    homes: list[str]


class Attempt:
    def __init__(
        self, state: State, group: Group, pods: Sequence[PendingPod], terms: Relaxation, now: float
    ) -> None:
        self._state, self._group, self._pods, self._terms, self._now = state, group, pods, terms, now
        self._request, self._ledger = group.request, state.ledger
        self._draft = TentativeAssignment(state.ledger)
        self._borrowed: list[tuple[ReservedCapacity, str, Allocation]] = []
        self._unasked = self._count_unasked() if terms.whole else {}
        # What did not fit, under which key, and the only domains that it could use.
        self._failed: tuple[list[PodClass], str, list[str]] = ([], "", [])
        # Counted before any kept room is borrowed, which says where the group was.
        self._balances = [
            SpreadPolicyFilter(state, group, each, terms.move or terms.afresh, terms.split)
            for each in self._request.spread
            if each.required or not terms.straddle
        ]
        # The only nodes that it may use.
        self._only: Mask | None = None

    def commit(self) -> bool:
        """Reserves room for the pods, if they all fit."""
        if not self._run():
            self._abort()
            return False
        for seat in self._draft.seats:
            self._keep(seat)
        self._state.counts_changed = True
        if self._borrowed:
            self._return_unused()
        return True

    def would_fit(self) -> bool:
        fits = self._run()
        self._abort()
        return fits

    def shortage(self) -> str:
        """What is missing, for the pods that have no names yet too. Empty if nothing is."""
        self._unasked = self._unasked or dict(self._request.unnamed)
        text = "" if self._run() else self._explain()
        self._abort()
        return text

    def shortage_in(self, key: str, domain: str) -> str:
        """What is missing in one domain. Empty if nothing is."""
        domains = self._ledger.table.layout.domains(key)
        self._only = domains.of_row == domains.number[domain]
        text = "" if self._run() else explain(self._ledger, self._failed[0], key, [domain])
        self._abort()
        return text

    def shares(self, domains: Domains) -> Floats:
        """By domain, how much of the demand it has room for."""
        batches = [batch for each in self._cohorts().items() for batch in self._part(*each).batches]
        shares = Search(self._draft, batches, domains, None).shares()
        self._abort()
        return shares

    def _explain(self) -> str:
        limits = [each for each in self._balances if each.policy.required and not each.homes]
        for each in limits:
            if not each.policy.domains and (
                unknown := unknown_key(self._ledger.table.layout, each.policy.key)
            ):
                return f"spreadPolicy cannot place it: {unknown}"
        if conflict := contradiction(self._state, self._group, limits):
            return conflict
        text = explain(self._ledger, *self._failed)
        narrowing = (
            each for each in limits if not each.allowed.any() or (each.counted & ~each.allowed).any()
        )
        return "; ".join((text, *(each.limit() for each in narrowing)))

    def _run(self) -> bool:
        try:
            if self._request.spread:
                return self._run_spread([self._part(*each) for each in self._cohorts().items()])
            return all(map(self._seat, starmap(self._part, self._cohorts().items())))
        except Exception:
            self._abort()
            raise

    def _run_spread(self, parts: list[_Part]) -> bool:
        """Seats all parts in one domain of each spread key, trying the emptiest first."""
        request, terms, table = self._request, self._terms, self._ledger.table
        batches = sorted([b for part in parts for b in part.batches], key=lambda b: b.need.size, reverse=True)
        balances = self._balances
        if not (batches and balances):
            return all(self._seat(part) for part in parts)
        nodes = open_nodes(balances) if self._only is None else open_nodes(balances) & self._only

        cells = table.layout.cells(tuple([each.policy.key for each in balances]))

        def pack(rows: Ints) -> bool:
            # A policy allows all of a cell or none of it.
            number = int(cells.of_row[rows[0]])
            inside = table.layout.mask((cells, number), lambda: cells.of_row == number)
            _confine(batches, inside if self._only is None and nodes[rows[0]] else inside & nodes)
            if not (fits := all(map(self._seat, parts))):
                self._draft.undo()
            _confine(batches, nodes)
            return fits

        ranks = cell_ranks(balances, cells)
        if request.colocation and is_service_wide(request):
            # The service's other groups must follow this one, so it starts where most is free.
            outer = table.layout.domains(request.colocation.key)
            ranks.append(-cells.highest(outer.total(table.free_accelerators(EVERY))[outer.of_row]))
        _confine(batches, nodes)
        if Search(self._draft, batches, cells, None, pack).in_one(not terms.whole, ranks=ranks):
            return True
        choices = balances[0].choices()
        self._failed = (batches, balances[0].policy.key, choices if len(choices) == 1 else [])
        if request.colocation and request.colocation.required and len(parts) == 1 and nodes.any():
            self._failed = (batches, request.colocation.key, parts[0].homes)
        return False

    def _cohorts(self) -> dict[PodTerm | None, list[str]]:
        request, catalog = self._request, self._state.catalog
        shapes = {name: request.roles[name].shape for name in self._unasked}
        for pod in self._pods:
            shapes[pod.role] = pod.shape
        sizes = [(catalog.need(request.namespace, shape).size, role) for role, shape in shapes.items()]
        roles = [role for _, role in sorted(sizes, reverse=True)]
        if request.colocation is None or request.colocation.scope != "Role":
            return {colocation_set(request, ""): roles} if roles else {}
        return {colocation_set(request, role): [role] for role in roles}

    def _part(self, cohort: PodTerm | None, roles: list[str]) -> _Part:
        request, terms = self._request, self._terms
        if cohort is None:
            return _Part(None, self._batches(roles, founding=False), ColocationDomains([], []), [])
        found = colocation_domains(self._ledger.census, request, cohort)
        homes = [] if terms.move else found.homes or self._awaited(cohort) or found.anchors
        # Groups that must spread cannot be kept room side by side.
        founding = (
            is_service_wide(request) and terms.whole and not (terms.split or found.homes or request.spread)
        )
        return _Part(cohort, self._batches(roles, founding), found, homes)

    def _seat(self, part: _Part) -> bool:
        request, terms, draft = self._request, self._terms, self._draft
        layout = self._ledger.table.layout
        cohort, batches, found, homes = part.cohort, part.batches, part.found, part.homes
        if cohort is None or request.colocation is None:
            self._failed = (batches, "", [])
            if not terms.straddle:
                return draft.pack(batches, layout.by_name)
            domains = layout.domains(next(each.key for each in request.spread if not each.required))
            homes = current_domains(self._state, self._group, domains.key)
            return in_fewest(
                draft, batches, domains, [domains.number[h] for h in homes if h in domains.number]
            )

        required, domains = request.colocation.required, layout.domains(cohort.key)
        self._failed = (batches, cohort.key if required else "", homes if required else [])
        numbers = [domains.number[home] for home in homes if home in domains.number]
        if terms.split:
            # A group is better off whole beside its service than straddling the service's border.
            apart = is_service_wide(request) and not any(self._group.seats())
            return (
                any(draft.pack(batches, domains.rows(number)) for number in numbers)
                or (apart and Search(draft, batches, domains, None).in_one(roomiest=True))
                or in_fewest(draft, batches, domains, numbers)
            )
        if homes:
            usable = (number for number in numbers if not required or found.accepts(domains.values[number]))
            return any(draft.pack(batches, domains.rows(number)) for number in usable)
        search = Search(draft, batches, domains, siblings_of(request, cohort.key))
        return search.in_one(
            roomiest=not terms.whole or bool(request.spread and is_service_wide(request)), barred=found.homes
        )

    def _awaited(self, cohort: PodTerm) -> list[str]:
        """The domains that the cohort's delegated pods insist on."""
        if not self._group.residents:
            return []
        tenants = (resident.tenant for resident in self._group.floating())
        values = {
            required_value(each, cohort.key)
            for each in tenants
            if cohort.selects(each.namespace, each.labels)
        }
        return sorted(value for value in values if value is not None)

    def _count_unasked(self) -> dict[str, int]:
        group = self._group
        known: dict[str, int] = {} if self._terms.move or self._terms.afresh else group.headcount()
        roles = group.request.roles.items()
        return {name: missing for name, role in roles if (missing := role.pods - known.get(name, 0)) > 0}

    def _batches(self, roles: list[str], founding: bool) -> list[PodClass]:
        """The cohort's demand. The room that was kept for it is taken out of the ledger."""
        request, pods = self._request, [pod for pod in self._pods if pod.role in roles]
        undisturbed = {role: self._leave_kept(role, pods) for role in roles} if request.unnamed else {}
        extra = {role: self._unasked.get(role, 0) for role in roles}
        kept: dict[str, list[str]] = {}
        shared = self._state.service_spares(self._group)
        for role in roles if shared.places or self._group.spares.places or founding else ():
            number = extra[role] + sum(pod.role == role and not pod.surge for pod in pods)
            spares = self._group.spares
            own = self._borrow(spares, role, len(spares.places.get(role, ())) - undisturbed.get(role, 0))
            kept[role] = own + self._borrow(shared, role, len(shared) if founding else number - len(own))
            if founding and role in request.roles:
                extra[role] += request.roles[role].pods * max(0, request.service_replicas - 1)
        batches = pod_classes_of(self._state, self._group, pods, extra, kept, self._now, self._terms.loose)
        for batch in batches:
            batch.within = self._only
            if batch.spread:
                self._draft.spreads[batch.spread] = None
        return batches

    def _leave_kept(self, role: str, pods: Sequence[PendingPod]) -> int:
        """Takes the unnamed pods that have room out of the demand, or each pass would seat them all again."""
        if self._terms.move or self._terms.afresh or role not in self._unasked:
            return 0
        kept = len(self._group.spares.places.get(role, ())) - sum(pod.role == role for pod in pods)
        count = max(min(kept, self._unasked[role]), 0)
        self._unasked[role] -= count
        return count

    def _borrow(self, spares: ReservedCapacity, role: str, most: int) -> list[str]:
        places, nodes = spares.places.get(role, []), list[str]()
        while places and len(nodes) < most:
            occupant = places.pop()
            self._ledger.remove(occupant)
            self._borrowed.append((spares, role, occupant))
            nodes.append(occupant.node)
        return nodes

    def _return_unused(self) -> None:
        """Each seat uses up one kept place of its role: the one on its own node, if there is one."""
        taken = Counter((seat.batch.role, seat.occupant.node) for seat in self._draft.seats)
        due = Counter(role for _, role, _ in self._borrowed)
        due.subtract(seat.batch.role for seat in self._draft.seats)
        for spares, role, occupant in reversed(self._borrowed):
            if taken[role, occupant.node] > 0:
                taken[role, occupant.node] -= 1
            elif due[role] > 0 and self._ledger.has_room(occupant):
                due[role] -= 1
                self._ledger.add(occupant)
                spares.keep(role, occupant)
        self._ledger.room_appeared = True

    def _abort(self) -> None:
        self._draft.undo()
        for spares, role, occupant in reversed(self._borrowed):
            self._ledger.add(occupant)
            spares.keep(role, occupant)

    def _keep(self, seat: Assignment) -> None:
        group, role, timing = self._group, seat.batch.role, self._state.timing
        if seat.pod:
            expires = self._now + timing.reservation
            pin = pin_for(self._request, role, seat.batch.need, self._ledger.table.at(seat.row))
            group.reservations[seat.pod.name] = Reservation(seat.pod, pin, seat.occupant, expires)
            return
        if self._unasked.get(role, 0) > 0:
            self._unasked[role] -= 1
            spares = group.spares
        else:
            spares = self._state.service_spares(group)
            # Siblings that were held may use it.
            self._ledger.room_appeared = True
        spares.keep(role, seat.occupant)
        spares.expires = self._now + timing.spare


def _confine(batches: Sequence[PodClass], nodes: Mask) -> None:
    for batch in batches:
        batch.within = nodes
