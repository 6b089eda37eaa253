"""What would place a group that does not fit, as `plan` and `explain` report it."""

from msgspec import Struct

from reconciler.api.text import listed, located, noun


class PlannedMove(Struct, frozen=True):
    """A RoleSet that would move, as `namespace/name`, and the nodes and domains of its successor."""

    roleset: str
    nodes: list[str]
    domains: dict[str, list[str]]

    def __str__(self) -> str:
        where = f" to {listed(self.nodes)}" if self.nodes else ""
        return f"move {self.roleset}{where}" + (f" in {located(self.domains)}" if self.domains else "")


class Needs(Struct, frozen=True, rename="camel"):
    """The changes of specs without which the controller would not make the room."""

    # The StormServices that must become movable, as `namespace/name`.
    movable: tuple[str, ...] = ()
    # The value that the waiting group must set. Empty if its own will do.
    preemption_policy: str = ""

    @property
    def nothing(self) -> bool:
        return not (self.movable or self.preemption_policy)


class GroupRemedy(Struct, frozen=True, kw_only=True):
    """The moves and preemptions that would place one group. The field names are the keys of its JSON."""

    # Where the room is made. Both are empty for a group that may go anywhere.
    key: str = ""
    domain: str = ""
    moves: tuple[PlannedMove, ...] = ()
    # RoleSets that would be deleted whole, and other owners' pods that kube-scheduler would preempt.
    preemptions: tuple[str, ...] = ()
    pods: tuple[str, ...] = ()
    # If it needs no victim of its own: the group whose room holds it too.
    shares: str = ""
    needs: Needs = Needs()

    @property
    def message(self) -> str:
        where = f" in {noun(self.key)} {self.domain}" if self.key else ""
        steps = list(map(str, self.moves))
        steps += [f"preempt {listed(self.preemptions)}"] * bool(self.preemptions)
        steps += [f"have kube-scheduler preempt pod {listed(self.pods)}"] * bool(self.pods)
        if self.shares:
            steps = [f"use the rest of the room that is made for {self.shares}"]
        action = "; ".join(steps) or "wait for pods that are going anyway"
        changes = [f"StormService {listed(self.needs.movable)} were movable"] * bool(self.needs.movable)
        if self.needs.preemption_policy:
            changes.append(f"its preemptionPolicy were {self.needs.preemption_policy}")
        if changes:
            return f"only if {' and '.join(changes)}, the controller would place it{where}: {action}"
        return f"to place it{where}, the controller would {action}"
