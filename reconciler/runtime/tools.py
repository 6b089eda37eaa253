"""What a shard lends to its reconcilers."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from reconciler.kube.events import Recorder
from reconciler.kube.verbs import Verbs
from reconciler.runtime.brake import Brake
from reconciler.runtime.caches import Caches
from reconciler.runtime.config import Config
from reconciler.runtime.guard import Guard
from reconciler.runtime.ownership import Ownership
from reconciler.runtime.placement_link import PlacementLink
from reconciler.runtime.pod_groups import PodGroups
from reconciler.runtime.writer import Writer

# Asks for another pass over the same object, at most this many seconds from now.
LookAgain = Callable[[float], None]


@dataclass(frozen=True)
class Tools:
    config: Config
    # For live reads. Every write goes through `writer`.
    verbs: Verbs
    caches: Caches
    writer: Writer
    brake: Brake
    events: Recorder
    guard: Guard
    ownership: Ownership
    pod_groups: PodGroups
    placement: PlacementLink
    random: Random
