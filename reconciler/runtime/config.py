"""The settings of one controller job, shared by all its actors."""

import platform
import re
import uuid
from dataclasses import dataclass, field

from reconciler.api.pins import PinMode, PlacementDefaults, WhenUnplaceable
from reconciler.kube.access import Access, Timeouts


def _host() -> str:
    """In a cluster, the pod's name. It goes into an HTTP header."""
    return re.sub(r"[^A-Za-z0-9.-]", "", platform.node())[:63] or "stormray"


@dataclass(frozen=True)
class Config:
    """What `stormray run` was told, as plain data that can be sent to an actor."""

    access: Access = field(default_factory=Access)
    # The one namespace to manage, or None for all. Placement reads every namespace regardless.
    namespace: str | None = None
    shards: int = 2
    pin: PinMode = "Auto"
    when_unplaceable: WhenUnplaceable = "Delegate"
    # Log each write instead of making it. There is then one shard, which watches every slot.
    dry_run: bool = False
    # What its Leases call the job.
    job: str = field(default_factory=lambda: f"{_host()}.{uuid.uuid4().hex[:8]}")
    lease_namespace: str = "default"
    lease_seconds: int = 12
    # How long a node may be down before its pods are given up.
    node_grace: float = 180.0
    # How long a Delegate group waits for a placement actor that does not answer.
    placement_deadline: float = 30.0
    watch_seconds: float = Timeouts.watch
    # Where else other jobs' Leases count, beside `lease_namespace` and that of the shipped manifests.
    trusted_lease_namespaces: tuple[str, ...] = ()
    # Whether a dry run ends by itself, with a summary.
    once: bool = False
    # How long a group may lack pods that its domain cannot hold, before it is moved.
    repair_after: float = 30.0
    # Whether the healthy groups of a service that does not say so may be moved.
    movable: bool = False
    # How long a group waits before nodes are kept for it although nothing can be moved or preempted.
    starvation_after: float = 600.0
    # How many healthy groups may be moving at once. None is 5% of the groups, and at least 1.
    max_moves: int | None = None
    # The node label by which the metrics divide each resource's GPUs into pools. Empty for none.
    pool_label: str = ""

    @property
    def defaults(self) -> PlacementDefaults:
        return PlacementDefaults(self.pin, self.when_unplaceable, self.movable)

    @property
    def timeouts(self) -> Timeouts:
        return Timeouts(watch=self.watch_seconds, grace=self.watch_seconds * 0.4)
