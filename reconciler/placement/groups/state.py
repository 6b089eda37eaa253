"""Everything that the engine's steps share."""

from dataclasses import dataclass, field

import msgspec

from reconciler.api import keys
from reconciler.api.placement import GroupRequest
from reconciler.api.pods.scheduling_rules import NodeSelector
from reconciler.placement.cluster.allocations import AllocationStatus
from reconciler.placement.cluster.cache import ClusterCache
from reconciler.placement.cluster.domain_counts import Counts
from reconciler.placement.cluster.pod_info import PodInfoResolver
from reconciler.placement.cluster.scheduler_progress import SchedulerProgress
from reconciler.placement.cluster.timeouts import Timing
from reconciler.placement.cluster.topology import Topology
from reconciler.placement.groups.group import (
    NO_FAILURES,
    NOTHING,
    Failures,
    Group,
    Key,
    ReservedCapacity,
    TrackedPod,
)
from reconciler.placement.groups.pending_deletions import PendingDeletion, PendingDeletions


@dataclass(slots=True, eq=False)
class GroupCounts:
    """A service's groups by their domain of one key. A group that has not asked has no cohort."""

    # The node labels that it was counted by.
    layout: Topology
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


class ServiceState(msgspec.Struct, eq=False, gc=False):
    """The groups of one StormService that have asked, and the room kept for those that have not."""

    # The longest known first.
    names: dict[str, None] = {}
    spares: ReservedCapacity = msgspec.field(default_factory=ReservedCapacity)
    # By spread key.
    rolls: dict[str, GroupCounts] = NOTHING


@dataclass(eq=False)
class State:
    timing: Timing
    ledger: ClusterCache = field(default_factory=ClusterCache)
    catalog: PodInfoResolver = field(default_factory=PodInfoResolver)
    groups: dict[Key, Group] = field(default_factory=dict)
    services: dict[Key, ServiceState] = field(default_factory=dict)
    # Every pod of the cluster, by namespace and name.
    residents: dict[str, dict[str, TrackedPod]] = field(default_factory=dict)
    # By RoleSet, its pods by name, whether or not it has asked.
    members: dict[Key, dict[str, TrackedPod]] = field(default_factory=dict)
    # The groups to look at on the next tick.
    touched: dict[Group, None] = field(default_factory=dict)
    # How many pods have been seen.
    arrivals: int = 0
    overtaking: SchedulerProgress = field(init=False)
    stale_pins: int = 0
    victims: PendingDeletions = field(default_factory=PendingDeletions)
    # The names of the nodes that are being drained.
    drained: set[str] = field(default_factory=set)
    # A count that spread reads has changed, which can open a domain although no room was freed.
    counts_changed: bool = False

    def __post_init__(self) -> None:
        self.overtaking = SchedulerProgress(self.timing.overtaken)

    def resident(self, namespace: str, name: str) -> TrackedPod | None:
        return self.residents[namespace].get(name) if namespace in self.residents else None

    def unsettle(self, namespace: str, service: str, name: str) -> None:
        """Notes that a group's domain or cohort may have changed."""
        if (family := self.services.get((namespace, service))) and family.rolls:
            for roll in family.rolls.values():
                roll.unsettled.add(name)

    def condemn(self, uid: str, sentence: PendingDeletion) -> None:
        if before := self.victims.revoke(uid):
            self.recount(before)
        if sentence.names:
            self.victims.record(uid, sentence)
            self.recount(sentence)

    def recount(self, sentence: PendingDeletion) -> None:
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

    def suspect_groups_on(self, node: str, only: AllocationStatus | None = None) -> None:
        """Has the groups with pods or pins on the node looked at again."""
        for occupant in self.ledger.occupants(node) if self.groups else ():
            if only is None or occupant.standing is only:
                group = self.groups.get((occupant.namespace, occupant.labels.get(keys.ROLESET_NAME, "")))
                if group:
                    group.suspect = True
                    self.touched[group] = None

    def service_spares(self, group: Group) -> ReservedCapacity:
        return self.services[group.request.namespace, group.request.service].spares

    def record_failure(self, group: Group, resident: TrackedPod, node: str, now: float) -> None:
        if group.failures is NO_FAILURES:
            group.failures = Failures()
        group.failures.record(resident, node, self.arrivals, now, self.timing)
        group.suspect = True
