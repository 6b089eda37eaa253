"""One try at seating some of a group's pods. It is committed whole or leaves no trace."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from reconciler.api.pins import Pin
from reconciler.api.scheduling_rules import PodTerm
from reconciler.placement.batches import batches_of
from reconciler.placement.census import Occupant
from reconciler.placement.cohorts import cohort_of, is_service_wide, required_value, siblings_of, whereabouts
from reconciler.placement.domains import Search, in_fewest
from reconciler.placement.fit import Batch
from reconciler.placement.groups import Group, Reservation, Spares
from reconciler.placement.messages import Wanted
from reconciler.placement.packing import Draft, Seat
from reconciler.placement.shortage import explain
from reconciler.placement.state import State

KARPENTER_POOL = "karpenter.sh/nodepool"


@dataclass(frozen=True, slots=True)
class Terms:
    # Also find room for the group's pods that are not wanted yet and, in a service's first
    # domain, for its siblings. Otherwise a first domain is the roomiest, for those that follow.
    whole: bool = False
    # Use several domains if one will not do.
    split: bool = False
    # Go anywhere but where the group is now.
    move: bool = False


class Attempt:
    def __init__(self, state: State, group: Group, pods: Sequence[Wanted], terms: Terms, now: float) -> None:
        self._state, self._group, self._pods, self._terms, self._now = state, group, pods, terms, now
        self._request, self._ledger = group.request, state.ledger
        self._draft = Draft(state.ledger)
        self._borrowed: list[tuple[Spares, str, Occupant]] = []
        self._unasked = self._count_unasked() if terms.whole else {}
        # What did not fit, under which key, and the only domains that it could use.
        self._failed: tuple[list[Batch], str, list[str]] = ([], "", [])

    def commit(self) -> bool:
        """Reserves room for the pods, if they all fit."""
        if not self._run():
            self._abort()
            return False
        for seat in self._draft.seats:
            self._keep(seat)
        if self._borrowed:
            self._return_unused()
        return True

    def would_fit(self) -> bool:
        fits = self._run()
        self._abort()
        return fits

    def shortage(self) -> str:
        """What is missing. Empty if nothing is."""
        text = "" if self._run() else explain(self._ledger, *self._failed)
        self._abort()
        return text

    def _run(self) -> bool:
        request, catalog = self._request, self._state.catalog
        shapes = {name: request.roles[name].shape for name in self._unasked}
        shapes |= {pod.role: pod.shape for pod in self._pods}
        cohorts: dict[PodTerm | None, list[str]] = {}
        for role in sorted(
            shapes, key=lambda name: (catalog.need(request.namespace, shapes[name]).size, name)
        )[::-1]:
            cohorts.setdefault(cohort_of(request, role), []).append(role)
        return all(self._seat_cohort(cohort, roles) for cohort, roles in cohorts.items())

    def _seat_cohort(self, cohort: PodTerm | None, roles: list[str]) -> bool:
        request, terms, draft = self._request, self._terms, self._draft
        layout = self._ledger.table.layout
        if cohort is None or request.colocation is None:
            batches = self._batches(roles, founding=False)
            self._failed = (batches, "", [])
            return draft.pack(batches, layout.by_name)

        required, domains = request.colocation.required, layout.domains(cohort.key)
        found = whereabouts(self._ledger.census, request, cohort)
        homes = [] if terms.move else found.homes or self._awaited(cohort) or found.anchors
        founding = is_service_wide(request) and terms.whole and not terms.split and not found.homes
        batches = self._batches(roles, founding)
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
        return search.in_one(roomiest=not terms.whole, barred=found.homes)

    def _awaited(self, cohort: PodTerm) -> list[str]:
        """The domains that the cohort's delegated pods insist on."""
        tenants = (resident.tenant for resident in self._group.floating())
        values = {
            required_value(each, cohort.key)
            for each in tenants
            if cohort.selects(each.namespace, each.labels)
        }
        return sorted(value for value in values if value is not None)

    def _count_unasked(self) -> dict[str, int]:
        group = self._group
        known: Counter[str] = Counter() if self._terms.move else group.headcount()
        return {
            name: role.pods - known[name]
            for name, role in group.request.roles.items()
            if role.pods > known[name]
        }

    def _batches(self, roles: list[str], founding: bool) -> list[Batch]:
        """The cohort's demand. The room that was kept for it is taken out of the ledger."""
        request, pods = self._request, [pod for pod in self._pods if pod.role in roles]
        extra = {role: self._unasked.get(role, 0) for role in roles}
        kept: dict[str, list[str]] = {}
        shared = self._state.service_spares(self._group)
        for role in roles:
            number = extra[role] + sum(pod.role == role and not pod.surge for pod in pods)
            own = self._borrow(self._group.spares, role, len(self._group.spares))
            kept[role] = own + self._borrow(shared, role, len(shared) if founding else number - len(own))
            if founding and role in request.roles:
                extra[role] += request.roles[role].pods * max(0, request.service_replicas - 1)
        return batches_of(self._state, self._group, pods, extra, kept, self._now)

    def _borrow(self, spares: Spares, role: str, most: int) -> list[str]:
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

    def _keep(self, seat: Seat) -> None:
        group, role, timing = self._group, seat.batch.role, self._state.timing
        if seat.pod:
            expires = self._now + timing.reservation
            group.reservations[seat.pod.name] = Reservation(seat.pod, self._pin(seat), seat.occupant, expires)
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

    def _pin(self, seat: Seat) -> Pin:
        mode, policy, node = self._request.pin, self._request.colocation, self._ledger.table.at(seat.row)
        if mode == "None":
            return Pin("None")
        by_name = mode == "Node" or (mode == "Auto" and KARPENTER_POOL not in node.labels)
        if by_name and not seat.batch.need.shape.unmodelled:
            return Pin("Node", node.name)
        labels = ((policy.key, node.labels[policy.key]),) if policy and policy.key in node.labels else ()
        return Pin("Domain", node.name, labels)
