"""The pod that will exist: a template's shape, with what admission adds to it."""

from collections import Counter
from collections.abc import Collection, Iterable
from copy import deepcopy
from typing import TypeVar

from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.jsontypes import Json, without
from reconciler.api.pods.requests import Amounts
from reconciler.api.pods.scheduling_rules import PodTerm, SpreadRule
from reconciler.api.pods.shape import Shape, shape_of
from reconciler.api.views import PodView

Rule = TypeVar("Rule", PodTerm, SpreadRule)
# What neither a pin, kube-scheduler nor a queueing system changes in a pod's spec.
_AS_ADMITTED = (
    *("containers", "initContainers", "resources", "overhead", "activeDeadlineSeconds"),
    *(
        "tolerations",
        "nodeSelector",
        "priorityClassName",
        "runtimeClassName",
        "schedulerName",
        "resourceClaims",
    ),
)


def admission_of(sent: Json, stored: Json) -> Shape:
    """The shape of the API server's answer to a dry-run create, for any RoleSet that has that template.

    Terms about other pods name their RoleSet, so of those it keeps only what admission has added.
    """
    before, after = (shape_of(_without_pod_affinity(each["spec"])) for each in (sent, stored))
    return replace(
        after,
        anti_affinity=_added(before.anti_affinity, after.anti_affinity),
        preferred_pods=_added(before.preferred_pods, after.preferred_pods),
        spread=_added(before.spread, after.spread),
    )


def admission_seen_in(sent: Json, existing: Json) -> Shape:
    """Like `admission_of`, from a pod of that template that exists."""
    admitted_fields = {name: value for name, value in existing["spec"].items() if name in _AS_ADMITTED}
    return admission_of(sent, {"spec": sent["spec"] | admitted_fields})


def asking_no_devices(pod: Json, nor: Collection[str] = ()) -> Json:
    """The pod with none of each extended resource that it names, which a quota on those lets through.

    It asks for none of the resources in `nor` either.
    """
    pod = deepcopy(pod)
    for container in (*pod["spec"]["containers"], *(pod["spec"].get("initContainers") or ())):
        for part in ("requests", "limits"):
            amounts = (container.get("resources") or {}).get(part) or {}
            amounts.update({name: 0 for name in amounts if "/" in name or name in nor})
    return pod


def admission_without_devices(sent: Json, stored: Json, nor: Collection[str] = ()) -> Shape:
    """Like `admission_of`, from the answer to `asking_no_devices(sent, nor)`."""
    found, asked = admission_of(sent, stored), shape_of(sent["spec"])

    def restored(answer: Amounts, own: Amounts) -> Amounts:
        left_out = Counter({name: count for name, count in own if "/" in name or name in nor})
        return tuple(sorted((Counter(dict(answer)) + left_out).items()))

    return replace(
        found, requests=restored(found.requests, asked.requests), limits=restored(found.limits, asked.limits)
    )


def examples_of(pods: Iterable[PodView]) -> dict[str, str]:
    """By template hash, the name of a pod for `admission_seen_in`."""
    return {pod.labels.get(keys.TEMPLATE_HASH, ""): pod.name for pod in pods}


def admitted(template: Shape, admission: Shape | None) -> Shape:
    """`admission` is from `admission_of`, or None if the API server could not be asked."""
    if admission is None:
        return template
    return replace(
        admission,
        anti_affinity=template.anti_affinity + admission.anti_affinity,
        preferred_pods=template.preferred_pods + admission.preferred_pods,
        spread=template.spread + admission.spread,
        channel=template.channel,
        unmodelled=tuple(dict.fromkeys(template.unmodelled + admission.unmodelled)),
    )


def _added(sent: tuple[Rule, ...], stored: tuple[Rule, ...]) -> tuple[Rule, ...]:
    """The API server merges label keys into a rule's selector, so a changed one is known by its key."""
    added = [rule for rule in stored if rule not in sent]
    for key in (rule.key for rule in sent if rule not in stored):
        if changed := next((rule for rule in added if rule.key == key), None):
            added.remove(changed)
    return tuple(added)


def _without_pod_affinity(spec: Json) -> Json:
    return spec | {"affinity": without(spec.get("affinity") or {}, "podAffinity")}
