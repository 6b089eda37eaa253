"""Updating a running pod's images. All progress is kept in the pod's annotations."""

from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.views import ContainerView, PodView, View
from reconciler.render.metadata import record_of, recorded_labels, template_hash
from reconciler.render.replicas import TemplateImages, images_annotation, version_labels
from reconciler.render.specs import ValidRole

_PROGRESS = (keys.IN_PLACE_TARGET, keys.IN_PLACE_STATE, keys.IN_PLACE_PENDING, keys.IN_PLACE_RESTARTS)


class _Before(msgspec.Struct):
    image_id: str = msgspec.field(name="imageID", default="")


class _State(msgspec.Struct, rename="camel"):
    last_container_statuses: dict[str, _Before] = {}


class _Run(msgspec.Struct):
    """What our own annotation adds to AIBrix's. It is blank where AIBrix began the update."""

    restarts: int = 0
    image: str = ""


@dataclass(frozen=True)
class Baseline:
    """A container before its image was patched."""

    image_id: str
    run: _Run

    def restarted(self, container: ContainerView) -> bool:
        return (container.image_id or "") != self.image_id or container.restarts > self.run.restarts


def in_progress(pod: View) -> bool:
    return keys.IN_PLACE_TARGET in pod.annotations


def can_patch(pod: PodView, role: ValidRole) -> bool:
    indexed_alike = keys.REPLICA_INDEX in pod.labels or not role.indexed
    return not role.grouped and indexed_alike and pod.annotations.get(keys.IMAGELESS_HASH) == role.imageless


def to_change(pod: PodView, role: ValidRole) -> list[ContainerView]:
    """The containers whose images the role changes. A sidecar that a webhook added is none of ours."""
    images, asked = role.images, {each.name: each.image for each in pod.containers} | _template_images(pod)
    return [each for each in pod.containers if each.name in images and asked[each.name] != images[each.name]]


def _template_images(pod: PodView) -> dict[str, str]:
    """What its template asked for. Empty if that is not on record, or the record is out of date."""
    try:
        record = msgspec.json.decode(pod.annotations.get(keys.TEMPLATE_IMAGES, ""), type=TemplateImages)
    except msgspec.DecodeError:
        return {}
    target = pod.annotations.get(keys.IN_PLACE_TARGET, template_hash(pod))
    return record.images if record.hash == target else {}


def _baselines(pod: PodView) -> dict[str, Baseline]:
    try:
        state = msgspec.json.decode(pod.annotations.get(keys.IN_PLACE_STATE, "{}"), type=_State)
        runs = msgspec.json.decode(pod.annotations.get(keys.IN_PLACE_RESTARTS, "{}"), type=dict[str, _Run])
    except msgspec.DecodeError:
        return {}
    statuses = state.last_container_statuses
    return {name: Baseline(before.image_id, runs.get(name, _Run())) for name, before in statuses.items()}


def start_patch(pod: PodView, role: ValidRole) -> Json:
    """The strategic merge patch that begins an update, or redirects one that is under way.

    It records the containers as `pod` shows them, so it holds only for that resource version.
    """
    images, baselines, changed = role.images, _baselines(pod), to_change(pod, role)
    for container in changed:
        before = baselines.pop(container.name, None)
        running = before.run.image if before and not before.restarted(container) else container.image
        # Going back to the image that still runs brings no restart to wait for.
        if running != images[container.name]:
            baselines[container.name] = Baseline(container.image_id or "", _Run(container.restarts, running))
    state = _State({name: _Before(baseline.image_id) for name, baseline in baselines.items()})
    runs = {name: baseline.run for name, baseline in baselines.items()}
    annotations: Json = {
        keys.IN_PLACE_TARGET: role.hash,
        keys.IN_PLACE_STATE: msgspec.json.encode(state).decode(),
        keys.IN_PLACE_RESTARTS: msgspec.json.encode(runs).decode(),
    } | images_annotation(role)
    if keys.RESTARTS_SEEN in pod.annotations:
        # It is counted again once the update is complete.
        annotations[keys.RESTARTS_SEEN] = None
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
        # Admission may have turned the new image into the one that runs, and then nothing restarts.
        if before and not before.restarted(container) and container.image != before.run.image:
            return "ImageIDUnchanged"
    return None


def is_overtaken(pod: PodView, role: ValidRole) -> bool:
    """Whether a pod serves again after an update that has finished, to a template that the role has left.

    Nothing will record that update as complete. The pod is outdated like any other, and costs budget.
    """
    if pod.annotations[keys.IN_PLACE_TARGET] == role.hash or not pod.ready or obstacle(pod):
        return False
    return not can_patch(pod, role) or bool(to_change(pod, role))


def completion_patch(pod: PodView, roleset: View, role: ValidRole) -> Json:
    labels = version_labels(roleset, role)
    annotations: Json = dict.fromkeys((*_PROGRESS, keys.ADOPTED_HASH))
    annotations[keys.LABEL_RECORD] = record_of(recorded_labels(pod) | labels)
    # A label that is no longer asked for must not go on naming the old template.
    labelled = role.generation or keys.GENERATION in pod.labels
    generation: Json = {keys.GENERATION: role.generation} if labelled else {}
    return {"metadata": {"labels": labels | generation, "annotations": annotations}}


def behind_shut_gates(pods: Iterable[PodView]) -> list[PodView]:
    """New pods, completed updates, and an update that a crash stopped between its gate and its patch."""
    return [pod for pod in pods if pod.gate not in (None, "True") and pod.active and not in_progress(pod)]


def gate_patch(is_open: bool, now: str) -> Json:
    """For the status subresource. Closing also clears Ready, so traffic stops before the restart."""
    kinds = [keys.IN_PLACE_GATE] if is_open else [keys.IN_PLACE_GATE, "Ready"]
    conditions = [{"type": kind, "status": str(is_open), "lastTransitionTime": now} for kind in kinds]
    return {"status": {"conditions": conditions}}
