"""Everything that the engine's steps share."""

from dataclasses import dataclass, field

from reconciler.api import keys
from reconciler.placement.census import Standing
from reconciler.placement.groups import Group, Key, Resident, Spares
from reconciler.placement.ledger import Ledger
from reconciler.placement.needs import Catalog
from reconciler.placement.timing import Timing


@dataclass(slots=True, eq=False)
class Service:
    """The groups of one StormService that have asked, and the room kept for those that have not."""

    groups: int = 0
    spares: Spares = field(default_factory=Spares)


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
