"""Requests that share memory with each other, because each settled group keeps its request for good."""

from functools import lru_cache
from sys import intern
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from reconciler.api.placement import GroupRequest, RoleDemand
from reconciler.api.pods.shape import Shape
from reconciler.api.shared_labels import shared_labels
from reconciler.placement.groups.group import Group
from reconciler.placement.groups.reservations import NOTHING

T = TypeVar("T")


def interned(request: GroupRequest, group: Group) -> GroupRequest:
    """An equal request, made of shared parts."""
    if request.roles == group.request.roles and not group.request.wanted and group.decision:
        roles = group.request.roles
    else:
        roles = {intern(name): _role(role, group) for name, role in request.roles.items()}
    return replace(
        request,
        uid=group.request.uid,
        namespace=intern(request.namespace),
        name=intern(request.name),
        service=intern(request.service),
        colocation=_one(request.colocation),
        roles=roles,
        spread=_one(request.spread),
        cohort=intern(request.cohort),
        unnamed=request.unnamed or NOTHING,
    )


def _role(role: RoleDemand, group: Group) -> RoleDemand:
    for tracked in group.pods.values():
        if (labels := tracked.pod.labels) == role.labels:
            break
    else:
        labels = shared_labels(role.labels)
    return RoleDemand(role.pods, _shape(role.shape), labels, role.size, _one(role.nesting))


@lru_cache(maxsize=256)
def _shape(shape: Shape) -> Shape:
    """Selectors name their service, so most shapes that have one are alike only in part."""
    spread = tuple(
        replace(rule, key=intern(rule.key), selector=rule.selector and tuple(map(_one, rule.selector)))
        for rule in shape.spread
    )
    return replace(
        shape,
        requests=_one(shape.requests),
        required_nodes=_one(shape.required_nodes),
        tolerations=_one(shape.tolerations),
        spread=spread,
    )


def _one(value: T) -> T:
    return cast(T, _first_seen(cast(Any, value)))


@lru_cache(maxsize=1024)
def _first_seen(value: object) -> object:
    return value
