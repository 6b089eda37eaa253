"""The settings of one controller job, shared by all its actors."""

from dataclasses import dataclass, field

from reconciler.api.pins import PinMode, WhenUnplaceable
from reconciler.kube.access import Access


@dataclass(frozen=True)
class Config:
    access: Access = field(default_factory=Access)
    # The one namespace to manage, or None for all. Placement reads every namespace regardless.
    namespace: str | None = None
    shards: int = 2
    pin: PinMode = "Auto"
    when_unplaceable: WhenUnplaceable = "Delegate"
    # Log each write instead of making it. There is then one shard, which watches every slot.
    dry_run: bool = False
