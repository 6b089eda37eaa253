"""Draining pods before they are deleted or restarted. All progress is kept in their annotations.

A drain is a deletion that has been put off. The planners see a draining replica as it is, only first in line,
so each reconcile decides anew that it should go, within the budgets of that moment. When one no longer does,
the pod returns to service.
"""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from reconciler.api import keys
from reconciler.api.jsontypes import Json, without
from reconciler.api.models.parse import roleset_status
from reconciler.api.pods.drain import (
    DRAIN_ANNOTATIONS,
    DrainCause,
    DrainRequest,
    DrainScope,
    drain_annotations,
    drain_request,
    drains_alone,
    is_draining,
)
from reconciler.api.views import Document, PodView, View
from reconciler.plan.roleset.snapshot import Snapshot, spec_if_valid
from reconciler.plan.roleset.status_summary import epoch_seconds
from reconciler.render.specs import podset_outline

# One because a start time is cut to whole seconds, and one for a gateway to see the annotation.
_MARGIN_SECONDS = 2
# One that lies further ahead than clocks can differ is written again, or the drain might never end.
_SKEW_SECONDS = 60


@dataclass(frozen=True)
class DrainSteps:
    """The writes that begin and call off drains, and when the next of those under way ends."""

    # Each pod with the annotations to set or remove.
    mark: tuple[tuple[PodView, Json], ...] = ()
    release: tuple[PodView, ...] = ()
    # In seconds. 0 if nothing is left to wait for.
    remaining: float = 0.0

    def __add__(self, other: "DrainSteps") -> "DrainSteps":
        soonest = min(filter(None, (self.remaining, other.remaining)), default=0.0)
        return DrainSteps(self.mark + other.mark, self.release + other.release, soonest)


NO_DRAIN = DrainSteps()
RELEASE_PATCH: Json = {"metadata": {"annotations": dict.fromkeys(DRAIN_ANNOTATIONS)}}


def drain_together(
    pods: Iterable[PodView],
    seconds: Mapping[str, int],
    why: tuple[DrainCause, DrainScope],
    lost: Container[str],
    now: float,
) -> DrainSteps:
    """The drain of pods that go together. `seconds` has each role's timeout.

    Only a ready pod is waited for, or one that has lost its readiness since: an engine may fail its probe
    because it drains. The others are marked too, so that none gets traffic by becoming ready meanwhile.
    """
    live = [pod for pod in pods if pod.active and pod.node not in lost]
    starts = {pod.uid: start for pod in live if (start := _start(pod, now)) is not None}
    ends = [
        starts.get(pod.uid, math.floor(now)) + timeout + _MARGIN_SECONDS
        for pod in live
        if (timeout := seconds.get(pod.labels.get(keys.ROLE_NAME, ""), 0))
        and (
            pod.has_been_ready and pod.annotations.get(keys.DRAINED) != "true"
            if pod.uid in starts
            else pod.ready
        )
    ]
    if (remaining := max(ends, default=now) - now) <= 0:
        return NO_DRAIN
    marks, earliest = [], min(starts.values(), default=now)
    for pod in live:
        start = starts.get(pod.uid, now if pod.ready else earliest)
        wanted: Json = drain_annotations(*why, f"{datetime.fromtimestamp(start, UTC):%Y-%m-%dT%H:%M:%SZ}")
        if pod.uid not in starts and keys.DRAINED in pod.annotations:
            # It speaks of an earlier drain, and the pod has had traffic since.
            wanted[keys.DRAINED] = None
        if why == ("Deleted", "Replica") and pod.uid in starts and not drains_alone(pod.annotations):
            # Its group drains too, and that drain would write these back.
            wanted = without(wanted, keys.DRAIN_REASON, keys.DRAIN_CAUSE, keys.DRAIN_SCOPE)
        if changes := {key: value for key, value in wanted.items() if pod.annotations.get(key) != value}:
            marks.append((pod, changes))
    return DrainSteps(tuple(marks), remaining=remaining)


def _start(pod: PodView, now: float) -> float | None:
    if not is_draining(pod.annotations):
        return None
    start = epoch_seconds(pod.annotations.get(keys.DRAIN_START), math.inf)
    return start if 0 <= start <= now + _SKEW_SECONDS else None


def drain_replica(
    replica: View,
    pods: Sequence[PodView],
    seconds: Mapping[str, int],
    cause: DrainCause,
    lost: Container[str],
    now: float,
) -> DrainSteps:
    """A PodSet that lacks a member can finish no request, and goes at once."""
    size = podset_outline(replica.spec).pod_group_size if isinstance(replica, Document) else 1
    if sum(pod.active and pod.node not in lost for pod in pods) < size:
        return NO_DRAIN
    return drain_together(pods, seconds, (cause, "Replica"), lost, now)


def group_request(roleset: Document) -> DrainRequest:
    """The drain that a RoleSet's service has asked for, or else that of one which a user has deleted."""
    return drain_request(roleset.annotations) or DrainRequest("Deleted", dict(timeouts_of(roleset)))


def drain_group(roleset: Document, snapshot: Snapshot, lost: Container[str], now: float) -> DrainSteps:
    request = group_request(roleset)
    pods = snapshot.all_pods if request.seconds else ()
    return drain_together(pods, request.seconds, (request.cause, "RoleSet"), lost, now)


def timeouts_of(roleset: Document) -> Mapping[str, int]:
    """By role. The status remembers those of roles that the spec has dropped, or of an invalid spec."""
    spec = spec_if_valid(roleset.spec)
    if b"drainSeconds" not in roleset.status:
        return spec.drain_seconds if spec else {}
    stored = roleset_status(roleset.status).drain_seconds
    if spec is None:
        return stored
    return {name: each for name, each in stored.items() if name not in spec.roles} | spec.drain_seconds


def release(pods: Iterable[PodView]) -> DrainSteps:
    """Returns those of them that drain to service."""
    draining = tuple(pod for pod in pods if is_draining(pod.annotations) and pod.active)
    return DrainSteps(release=draining) if draining else NO_DRAIN
