"""Everything that the engine's steps share."""

from collections import Counter
from dataclasses import dataclass, field

from reconciler.api import keys
from reconciler.api.scheduling_rules import NodeSelector
from reconciler.placement.census import Occupant, Standing
from reconciler.placement.groups import Group, Key, Resident, Spares
from reconciler.placement.ledger import Ledger
from reconciler.placement.messages import GroupRequest
from reconciler.placement.needs import Catalog
from reconciler.placement.nodes import Layout
from reconciler.placement.timing import Timing
from reconciler.placement.victims import Sentence, Victims


@dataclass(slots=True, eq=False)
class Roll:
    """A service's groups by their domain of one key. A group that has not asked has no cohort."""

    # The node labels that it was counted by.
    layout: Layout
    # The groups to count again before it is read.
    unsettled: set[str]
    entries: dict[str, tuple[str | None, str]] = field(default_factory=dict)
    counts: dict[str | None, Counter[str]] = field(default_factory=dict)

    def put(self, name: str, cohort: str | None, domain: str | None) -> None:
        if before := self.entries.pop(name, None):
            counts = self.counts[before[0]]
            counts[before[1]] -= 1
            if not counts[before[1]]:
                del counts[before[1]]
            if not counts:
                del self.counts[before[0]]
        if domain is not None:
            self.entries[name] = cohort, domain
            self.counts.setdefault(cohort, Counter())[domain] += 1


@dataclass(slots=True, eq=False)
class Service:
    """The groups of one StormService that have asked, and the room kept for those that have not."""

    # The longest known first.
    names: dict[str, None] = field(default_factory=dict)
    spares: Spares = field(default_factory=Spares)
    # By spread key.
    rolls: dict[str, Roll] = field(default_factory=dict)


@dataclass(eq=False)
class State:
    timing: Timing
    ledger: Ledger = field(default_factory=Ledger)
    catalog: Catalog = field(default_factory=Catalog)
    groups: dict[Key, Group] = field(default_factory=dict)
    services: dict[Key, Service] = field(default_factory=dict)
    # Every pod of the cluster; and by RoleSet, its pods by name, whether or not it has asked.
    residents: dict[Key, Resident] = field(default_factory=dict)
    members: dict[Key, dict[str, Resident]] = field(default_factory=dict)
    # The groups to look at on the next tick.
    touched: dict[Group, None] = field(default_factory=dict)
    # How many pods have been seen, and the latest arrival that the scheduler has since bound.
    arrivals: int = 0
    newest_bound: int = 0
    stale_pins: int = 0
    victims: Victims = field(default_factory=Victims)
    # A count that spread reads has changed, which can open a domain although no room was freed.
    counts_changed: bool = False

    def unsettle(self, namespace: str, service: str, name: str) -> None:
        """Notes that a group's domain or cohort may have changed."""
        if family := self.services.get((namespace, service)):
            for roll in family.rolls.values():
                roll.unsettled.add(name)

    def condemn(self, uid: str, sentence: Sentence) -> None:
        if before := self.victims.revoke(uid):
            self.recount(before)
        if sentence.names:
            self.victims.record(uid, sentence)
            self.recount(sentence)

    def recount(self, sentence: Sentence) -> None:
        """Follows a sentence's beginning or end."""
        self.counts_changed = True
        for name in sentence.names if sentence.kind == "RoleSet" else ():
            self.unsettle(sentence.namespace, sentence.service, name)

    def doomed_pods(self, namespace: str) -> set[Occupant]:
        residents = (self.residents.get((namespace, name)) for name in self.victims.names("Pod", namespace))
        return {each.occupant for each in residents if each and each.occupant}

    def volumes_of(self, request: GroupRequest, only: str | None = None) -> tuple[NodeSelector, ...]:
        """The node affinity of the bound volumes of a group, or of `only` one role."""
        return tuple(
            volume
            for name, role in request.roles.items()
            if role.pods and role.shape.claims and only in (None, name)
            for volume in self.catalog.need(request.namespace, role.shape).volumes
        )

    def suspect_groups_on(self, node: str, only: Standing | None = None) -> None:
        """Has the groups with pods or pins on the node looked at again."""
        for occupant in self.ledger.occupants(node) if self.groups else ():
            if only is None or occupant.standing is only:
                group = self.groups.get((occupant.namespace, occupant.labels.get(keys.ROLESET_NAME, "")))
                if group:
                    group.suspect = True
                    self.touched[group] = None

    def service_spares(self, group: Group) -> Spares:
        return self.services[group.request.namespace, group.request.service].spares

    def record_failure(self, group: Group, resident: Resident, node: str, now: float) -> None:
        group.failures.record(resident, node, self.arrivals, now, self.timing)
        group.suspect = True
