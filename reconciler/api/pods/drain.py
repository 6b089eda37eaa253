"""How a drain is recorded: on each pod, for gateways, and on a RoleSet that its service will delete."""

from collections.abc import Mapping
from typing import Literal

import msgspec
from msgspec import Struct

from reconciler.api import keys

DrainCause = Literal["ScaleIn", "Rollout", "InPlace", "Move", "Preemption", "Deleted"]
DrainScope = Literal["Replica", "RoleSet"]

# All that a pod loses when it is wanted again.
DRAIN_ANNOTATIONS = (
    keys.DRAINING,
    keys.DRAIN_START,
    keys.DRAIN_REASON,
    keys.DRAIN_ACTION,
    keys.DRAIN_CAUSE,
    keys.DRAIN_SCOPE,
    keys.DRAINED,
)


class DrainRequest(Struct, frozen=True):
    """A service's word to a RoleSet's shard that all its pods are to drain."""

    cause: DrainCause
    # Each role's timeout.
    seconds: dict[str, int]


def drain_request(annotations: Mapping[str, str]) -> DrainRequest | None:
    """What a RoleSet's annotations ask for. Users can write anything there."""
    if keys.DRAIN_REQUEST not in annotations:
        return None
    try:
        return msgspec.json.decode(annotations[keys.DRAIN_REQUEST], type=DrainRequest)
    except msgspec.DecodeError:
        return None


def is_draining(annotations: Mapping[str, str]) -> bool:
    """Whether a controller drains the pod. One that a user has only taken out of rotation has no action."""
    return keys.DRAIN_ACTION in annotations


def drains_alone(annotations: Mapping[str, str]) -> bool:
    """Whether the pod drains with its replica only, while its group stays."""
    return keys.DRAIN_ACTION in annotations and annotations.get(keys.DRAIN_SCOPE) != "RoleSet"


def drain_annotations(cause: DrainCause, scope: DrainScope, start: str) -> dict[str, str]:
    """AIBrix knows two reasons and one action, so the exact cause has a key of its own."""
    return {
        keys.DRAINING: "true",
        keys.DRAIN_START: start,
        keys.DRAIN_REASON: "rollout" if cause in ("Rollout", "InPlace", "Move") else "scale-in",
        keys.DRAIN_ACTION: "delete",
        keys.DRAIN_CAUSE: cause,
        keys.DRAIN_SCOPE: scope,
    }
