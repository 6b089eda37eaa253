"""Whatever takes capacity on a node: a pod, an assumed pod, or reserved capacity."""

from enum import IntEnum
from typing import Final

from msgspec import Struct

from reconciler.api import keys
from reconciler.api.cluster_views import ClusterPod, Extras
from reconciler.api.pods.requests import Amounts, HostPort
from reconciler.api.pods.scheduling_rules import Labels
from reconciler.api.views import index_in

# A longer bucket is a dict, from which one can be taken without a search.
_LISTED = 64


class AllocationStatus(IntEnum):
    """How firmly an allocation holds its node."""

    BOUND = 0
    # Bound and terminating.
    TERMINATING = 1
    # Given a pin, whether or not it has been created, and not yet bound.
    ASSUMED = 2
    # Kept for a pod that nobody has asked for yet.
    RESERVED = 3


# Python is slow to look a member up in its enumeration.
BOUND: Final = AllocationStatus.BOUND
TERMINATING: Final = AllocationStatus.TERMINATING
ASSUMED: Final = AllocationStatus.ASSUMED
RESERVED: Final = AllocationStatus.RESERVED


class AssumedPod(Struct, gc=False):
    """What is known of a pod that has been given a node and does not exist yet. It stands in for its
    `ClusterPod`.
    """

    namespace: str
    labels: Labels
    requests: Amounts
    extras: Extras
    # This stands in for the label that holds the same.
    index: int | None


class Allocation(Struct, eq=False, gc=False):
    """One pod's share of one node.

    While it is in the cache it must not change, except that `pod` may be exchanged for one that counts the
    same.
    """

    pod: ClusterPod | AssumedPod
    node: str
    status: AllocationStatus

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
    def name(self) -> str:
        """That of the pod, while it exists."""
        return self.pod.name if isinstance(self.pod, ClusterPod) and self.status is not RESERVED else ""

    @property
    def revision(self) -> str | None:
        return self.pod.extras.adopted_hash or self.pod.labels.get(keys.TEMPLATE_HASH)

    @property
    def replica_index(self) -> int | None:
        if isinstance(self.pod, AssumedPod) and self.pod.index is not None:
            return self.pod.index
        return index_in(self.pod.labels, keys.REPLICA_INDEX)


class AllocationIndex(dict[str, tuple[Allocation, ...] | dict[Allocation, None]]):
    """Allocations under names, in order of arrival. A short bucket is a tuple, to save memory."""

    def put(self, name: str, allocation: Allocation) -> None:
        if (bucket := self.get(name)) is None:
            self[name] = (allocation,)
        elif isinstance(bucket, dict):
            bucket[allocation] = None
        elif len(bucket) < _LISTED:
            self[name] = bucket + (allocation,)  # noqa: RUF005 - unpacking is slower
        else:
            self[name] = dict.fromkeys((*bucket, allocation))

    def take(self, name: str, allocation: Allocation) -> None:
        bucket = self[name]
        if isinstance(bucket, dict):
            del bucket[allocation]
        else:
            place = bucket.index(allocation)
            bucket = self[name] = bucket[:place] + bucket[place + 1 :]
        if not bucket:
            del self[name]
