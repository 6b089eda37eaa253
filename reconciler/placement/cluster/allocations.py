"""Whatever takes room on a node: a pod, a reservation or a kept place."""

from enum import IntEnum
from typing import Final

from msgspec import Struct

from reconciler.api import keys
from reconciler.api.cluster_views import ClusterPod, Extras
from reconciler.api.pods.requests import Amounts, HostPort
from reconciler.api.pods.scheduling_rules import Labels, PodTerm

# A longer shelf is a dict, from which one can be taken without a search.
_LISTED = 64


class AllocationStatus(IntEnum):
    BOUND = 0
    # Bound and terminating.
    LEAVING = 1
    # Reserved, or created with a pin and not yet bound.
    PROMISED = 2
    # Kept for a pod that nobody has asked for yet.
    SPARE = 3


# Python is slow to look a member up in its enumeration.
BOUND: Final = AllocationStatus.BOUND
LEAVING: Final = AllocationStatus.LEAVING
PROMISED: Final = AllocationStatus.PROMISED
SPARE: Final = AllocationStatus.SPARE


class AssumedPod(Struct, gc=False):
    """What a pod that does not exist yet will have. It stands in for its `ClusterPod`."""

    namespace: str
    labels: Labels
    requests: Amounts
    extras: Extras
    # This stands in for the label that holds the same.
    index: int | None


class Allocation(Struct, eq=False, gc=False):
    """In the ledger, it must not change, but for exchanging `pod` for one that counts the same."""

    pod: ClusterPod | AssumedPod
    node: str
    standing: AllocationStatus

    @property
    def namespace(self) -> str:
        return self.pod.namespace

    @property
    def labels(self) -> Labels:
        return self.pod.labels

    @property
    def requests(self) -> Amounts:
        return self.pod.requests

    @property
    def host_ports(self) -> tuple[HostPort, ...]:
        return self.pod.extras.host_ports

    @property
    def anti_affinity(self) -> tuple[PodTerm, ...]:
        return self.pod.extras.anti_affinity

    @property
    def name(self) -> str:
        """That of the pod, while it exists."""
        return self.pod.name if isinstance(self.pod, ClusterPod) and self.standing is not SPARE else ""

    @property
    def revision(self) -> str | None:
        return self.pod.extras.adopted_hash or self.pod.labels.get(keys.TEMPLATE_HASH)

    @property
    def replica_index(self) -> int | None:
        if isinstance(self.pod, AssumedPod) and self.pod.index is not None:
            return self.pod.index
        text = self.pod.labels.get(keys.REPLICA_INDEX, "")
        return int(text) if text.isdecimal() and len(text) < 10 else None


class AllocationIndex(dict[str, tuple[Allocation, ...] | dict[Allocation, None]]):
    """Occupants under names, in order of arrival. A short shelf is a tuple, which takes far less memory."""

    def put(self, name: str, occupant: Allocation) -> None:
        shelf = self.get(name, ())
        if isinstance(shelf, dict):
            shelf[occupant] = None
        else:
            self[name] = (*shelf, occupant) if len(shelf) < _LISTED else dict.fromkeys((*shelf, occupant))

    def take(self, name: str, occupant: Allocation) -> None:
        shelf = self[name]
        if isinstance(shelf, dict):
            del shelf[occupant]
        else:
            place = shelf.index(occupant)
            shelf = self[name] = shelf[:place] + shelf[place + 1 :]
        if not shelf:
            del self[name]
