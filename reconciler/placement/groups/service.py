"""What the engine remembers about one StormService."""

from msgspec import Struct, field

from reconciler.api.cluster_views import Extras
from reconciler.placement.cluster.allocations import RESERVED, Allocation, AssumedPod
from reconciler.placement.cluster.cache import ClusterCache
from reconciler.placement.cluster.domain_counts import Counts
from reconciler.placement.cluster.topology import NodeTopology
from reconciler.placement.groups.reservations import NOTHING, ReservedCapacity


class GroupCounts(Struct, eq=False):
    """A service's groups by their domain of one key, in all and by rollout generation.

    A group that has not asked has no generation.
    """

    # The node labels that it was counted by.
    topology: NodeTopology
    # The groups to count again before it is read.
    invalid: set[str]
    # By group: its generation and domain.
    entries: dict[str, tuple[str | None, str]] = {}
    by_generation: dict[str | None, Counts] = {}
    total: Counts = field(default_factory=Counts)

    def put(self, name: str, generation: str | None, domain: str | None) -> None:
        if before := self.entries.pop(name, None):
            self.total.add(before[1], -1)
            self.by_generation[before[0]].add(before[1], -1)
            if not self.by_generation[before[0]]:
                del self.by_generation[before[0]]
        if domain is not None:
            self.entries[name] = generation, domain
            if generation not in self.by_generation:
                self.by_generation[generation] = Counts()
            self.by_generation[generation].add(domain, 1)
            self.total.add(domain, 1)


class ServiceState(Struct, eq=False, gc=False):
    """The groups of one StormService that have asked, and the capacity reserved for those that have not."""

    # The longest known first.
    names: dict[str, None] = {}
    reserved: ReservedCapacity = field(default_factory=ReservedCapacity)
    # By spread key.
    group_counts: dict[str, GroupCounts] = NOTHING


class SuccessorCapacity(Struct, eq=False):
    """Capacity that is kept for the RoleSet that will replace another, which has yet to ask.

    In a rollout it is what the predecessor's pods have freed. In a move it is where the successor would fit.
    """

    rollout: bool
    priority: int
    expires: float
    allocations: list[Allocation] = []
    # By role, the node of each pod.
    nodes: dict[str, list[str]] = {}
    # The predecessor's pods whose pins it has kept. They may yet be seen to come and go.
    pinned: set[str] = set()

    def keep(self, cache: ClusterCache, role: str, like: Allocation) -> None:
        """Takes as much of a node as `like` does. It has no labels, so no spread or affinity counts it."""
        own = like.pod.extras
        extras = Extras(
            host_ports=own.host_ports,
            resource_claims=own.resource_claims,
            compute_domain=own.compute_domain,
            charged=own.charged,
        )
        pod = AssumedPod(like.namespace, {}, like.requests, extras, None)
        self.allocations.append(allocation := Allocation(pod, like.node, RESERVED))
        self.nodes.setdefault(role, []).append(like.node)
        cache.add(allocation)
