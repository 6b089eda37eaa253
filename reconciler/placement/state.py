"""Everything that the engine's steps share."""

from dataclasses import dataclass, field

import msgspec

from reconciler.api import keys
from reconciler.api.scheduling_rules import NodeSelector
from reconciler.placement.counts import Counts
from reconciler.placement.groups import NO_FAILURES, NOTHING, Failures, Group, Key, Resident, Spares
from reconciler.placement.ledger import Ledger
from reconciler.placement.messages import GroupRequest
from reconciler.placement.needs import Catalog
from reconciler.placement.nodes import Layout
from reconciler.placement.occupants import Standing
from reconciler.placement.overtaking import Overtaking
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
    counts: dict[str | None, Counts] = field(default_factory=dict)
    total: Counts = field(default_factory=Counts)

    def put(self, name: str, cohort: str | None, domain: str | None) -> None:
        if before := self.entries.pop(name, None):
            self.total.add(before[1], -1)
            self.counts[before[0]].add(before[1], -1)
            if not self.counts[before[0]]:
                del self.counts[before[0]]
        if domain is not None:
            self.entries[name] = cohort, domain
            if cohort not in self.counts:
                self.counts[cohort] = Counts()
            self.counts[cohort].add(domain, 1)
            self.total.add(domain, 1)


class Service(msgspec.Struct, eq=False, gc=False):
    """The groups of one StormService that have asked, and the room kept for those that have not."""

    # The longest known first.
    names: dict[str, None] = {}
    spares: Spares = msgspec.field(default_factory=Spares)
    # By spread key.
    rolls: dict[str, Roll] = NOTHING


@dataclass(eq=False)
class State:
    timing: Timing
    ledger: Ledger = field(default_factory=Ledger)
    catalog: Catalog = field(default_factory=Catalog)
    groups: dict[Key, Group] = field(default_factory=dict)
    services: dict[Key, Service] = field(default_factory=dict)
    # Every pod of the cluster, by namespace and name.
    residents: dict[str, dict[str, Resident]] = field(default_factory=dict)
    # By RoleSet, its pods by name, whether or not it has asked.
    members: dict[Key, dict[str, Resident]] = field(default_factory=dict)
    # The groups to look at on the next tick.
    touched: dict[Group, None] = field(default_factory=dict)
    # How many pods have been seen.
    arrivals: int = 0
    overtaking: Overtaking = field(init=False)
    stale_pins: int = 0
    victims: Victims = field(default_factory=Victims)
    # The names of the nodes that are being drained.
    drained: set[str] = field(default_factory=set)
    # A count that spread reads has changed, which can open a domain although no room was freed.
    counts_changed: bool = False

    def __post_init__(self) -> None:
        self.overtaking = Overtaking(self.timing.overtaken)

    def resident(self, namespace: str, name: str) -> Resident | None:
        return self.residents[namespace].get(name) if namespace in self.residents else None

    def unsettle(self, namespace: str, service: str, name: str) -> None:
        """Notes that a group's domain or cohort may have changed."""
        if (family := self.services.get((namespace, service))) and family.rolls:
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
        for name in sentence.names:
            if sentence.kind == "RoleSet":
                self.unsettle(sentence.namespace, sentence.service, name)
                self.recount_group(sentence.namespace, name)
            elif (resident := self.resident(sentence.namespace, name)) and resident.occupant:
                self.ledger.census.recount([resident.occupant])

    def recount_group(self, namespace: str, name: str) -> None:
        """Follows a change in whether its pods are outgoing or doomed."""
        if occupants := self.ledger.census.of_group(namespace, name):
            self.ledger.census.recount(occupants)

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
        if group.failures is NO_FAILURES:
            group.failures = Failures()
        group.failures.record(resident, node, self.arrivals, now, self.timing)
        group.suspect = True
