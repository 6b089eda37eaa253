"""Updating a running pod's images. All progress is kept in the pod's annotations."""

from dataclasses import dataclass

import msgspec

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.views import PodView, View
from reconciler.render.blueprint import Role
from reconciler.render.metadata import record_of, recorded_labels, template_hash
from reconciler.render.replicas import version_labels

_PROGRESS = (keys.IN_PLACE_TARGET, keys.IN_PLACE_STATE, keys.IN_PLACE_PENDING, keys.IN_PLACE_RESTARTS)


class _Before(msgspec.Struct):
    image_id: str = msgspec.field(name="imageID", default="")


class _State(msgspec.Struct, rename="camel"):
    last_container_statuses: dict[str, _Before] = {}


@dataclass(frozen=True)
class Baseline:
    """A container before its image was patched."""

    image_id: str
    # None where another controller began the update.
    restarts: int | None


def in_progress(pod: View) -> bool:
    return keys.IN_PLACE_TARGET in pod.annotations


def can_patch(pod: PodView, role: Role) -> bool:
    indexed_alike = keys.REPLICA_INDEX in pod.labels or not role.indexed
    return not role.grouped and indexed_alike and pod.annotations.get(keys.IMAGELESS_HASH) == role.imageless


def _baselines(pod: PodView) -> dict[str, Baseline]:
    try:
        state = msgspec.json.decode(pod.annotations.get(keys.IN_PLACE_STATE, "{}"), type=_State)
        restarts = msgspec.json.decode(pod.annotations.get(keys.IN_PLACE_RESTARTS, "{}"), type=dict[str, int])
    except msgspec.DecodeError:
        return {}
    return {
        name: Baseline(before.image_id, restarts.get(name))
        for name, before in state.last_container_statuses.items()
    }


def start_patch(pod: PodView, role: Role) -> Json:
    """The strategic merge patch that begins an update, or redirects one that is under way."""
    images, baselines = role.images, _baselines(pod)
    changed = [container for container in pod.containers if container.image != images.get(container.name)]
    # A sidecar that a webhook added is none of ours.
    changed = [container for container in changed if container.name in images]
    for container in changed:
        now = Baseline(container.image_id or "", container.restarts)
        if template_hash(pod) == role.hash and baselines.get(container.name) == now and container.ready:
            # Reverted before the kubelet acted, so no restart is coming.
            del baselines[container.name]
        else:
            baselines[container.name] = now
    state = _State({name: _Before(baseline.image_id) for name, baseline in baselines.items()})
    restarts = {
        name: baseline.restarts for name, baseline in baselines.items() if baseline.restarts is not None
    }
    annotations = {
        keys.IN_PLACE_TARGET: role.hash,
        keys.IN_PLACE_STATE: msgspec.json.encode(state).decode(),
        keys.IN_PLACE_RESTARTS: msgspec.json.encode(restarts).decode(),
    }
    patch: Json = {"metadata": {"annotations": annotations}}
    if changed:
        patch["spec"] = {"containers": [{"name": c.name, "image": images[c.name]} for c in changed]}
    return patch


def obstacle(pod: PodView) -> str | None:
    """Why the update is not complete. A gated pod cannot be Ready yet, so its containers decide."""
    if pod.gate is None and not pod.ready:
        return "PodNotReady"
    baselines = _baselines(pod)
    for container in pod.containers:
        if container.image_id is None:
            return "ContainerStatusMissing"
        if not container.ready:
            return "ContainerNotReady"
        before = baselines.get(container.name)
        if before and container.image_id == before.image_id and container.restarts <= (before.restarts or 0):
            return "ImageIDUnchanged"
    return None


def completion_patch(pod: PodView, roleset: View, role: Role) -> Json:
    labels = version_labels(roleset, role)
    annotations: Json = dict.fromkeys((*_PROGRESS, keys.ADOPTED_HASH))
    annotations[keys.LABEL_RECORD] = record_of(recorded_labels(pod) | labels)
    return {"metadata": {"labels": labels, "annotations": annotations}}


def gate_patch(is_open: bool, now: str) -> Json:
    """For the status subresource. Closing also clears Ready, so traffic stops before the restart."""
    kinds = [keys.IN_PLACE_GATE] if is_open else [keys.IN_PLACE_GATE, "Ready"]
    conditions = [{"type": kind, "status": str(is_open), "lastTransitionTime": now} for kind in kinds]
    return {"status": {"conditions": conditions}}
