"""PodGroups for gang schedulers, and the labels and annotations that tie pods to them."""

from collections.abc import Iterable
from dataclasses import dataclass

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.models.gang_strategies import SchedulingStrategy
from reconciler.api.views import View
from reconciler.render.canonical import digest
from reconciler.render.metadata import child_metadata, manifest


@dataclass(frozen=True)
class GangScheduler:
    """A supported gang scheduler: the API of its PodGroups, and the key by which a pod names one."""

    # Its field in `SchedulingStrategy`.
    field: str
    api_version: str
    marker: str
    annotates: bool


VOLCANO = GangScheduler(
    "volcano_scheduling_strategy", "scheduling.volcano.sh/v1beta1", "scheduling.k8s.io/group-name", True
)
COSCHEDULING = GangScheduler(
    "coscheduling_scheduling_strategy", "scheduling.x-k8s.io/v1alpha1", "scheduling.x-k8s.io/pod-group", False
)
GODEL = GangScheduler(
    "godel_scheduling_strategy",
    "scheduling.godel.kubewharf.io/v1alpha1",
    "godel.bytedance.com/pod-group-name",
    True,
)
SCHEDULERS = (VOLCANO, COSCHEDULING, GODEL)
MARKERS = frozenset(scheduler.marker for scheduler in SCHEDULERS)


@dataclass(frozen=True)
class Gang:
    """One PodGroup that an owner's scheduling strategy asks for."""

    scheduler: GangScheduler
    name: str
    # Every field that a strategy can set, None where this one does not.
    fields: Json


def gangs_of(strategy: SchedulingStrategy | None, owner: str) -> list[Gang]:
    chosen = ((scheduler, getattr(strategy, scheduler.field, None)) for scheduler in SCHEDULERS)
    return [Gang(scheduler, owner, given.model_dump(by_alias=True)) for scheduler, given in chosen if given]


def markers(gangs: Iterable[Gang]) -> tuple[dict[str, str], dict[str, str]]:
    """Labels and annotations. Of two gangs for one scheduler, the later wins."""
    labels, annotations = {}, {}
    for gang in gangs:
        labels[gang.scheduler.marker] = gang.name
        if gang.scheduler.annotates:
            annotations[gang.scheduler.marker] = gang.name
    return labels, annotations


def enrolled(pod: Json, gangs: list[Gang]) -> Json:
    if not gangs:
        return pod
    labels, annotations = markers(gangs)
    metadata, spec = pod["metadata"], pod["spec"]
    if VOLCANO.marker in labels:
        spec = spec | {"schedulerName": spec.get("schedulerName") or "volcano"}
        if role := metadata["labels"].get(keys.ROLE_NAME):
            annotations["volcano.sh/task-spec"] = role
    marked = {"labels": metadata["labels"] | labels, "annotations": metadata["annotations"] | annotations}
    return pod | {"metadata": metadata | marked, "spec": spec}


def pod_group(kind: str, owner: View, gang: Gang) -> Json:
    labels = {keys.ROLESET_NAME if kind == "RoleSet" else keys.PODSET_NAME: owner.name}
    metadata = child_metadata(kind, owner, gang.name, labels, {keys.STRATEGY_HASH: digest(gang.fields)})
    spec = {field: value for field, value in gang.fields.items() if value is not None}
    return manifest(gang.scheduler.api_version, "PodGroup", metadata, spec=spec)
