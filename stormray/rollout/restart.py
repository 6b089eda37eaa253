"""Restarting a StormService's pods as kubectl does: by an annotation in their templates."""

from collections.abc import Collection, Iterator
from datetime import UTC, datetime

import msgspec

from reconciler.api.errors import InvalidSpec, StormrayError
from reconciler.api.jsontypes import Json
from reconciler.api.text import listed, plural
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.resources import STORMSERVICES
from reconciler.plan.conditions import Reason
from reconciler.render.specs import ValidServiceSpec, read_service
from stormray.common.connection import name_of, namespace_of
from stormray.rollout.actions import is_frozen, require_unpaused
from stormray.rollout.template_diff import RESTARTED_AT

ATTEMPTS = 5
_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


async def restart(client: Client, service: Json, roles: Collection[str]) -> list[str]:
    """Restarts those roles, or else all. Returns notes on what will happen."""
    namespace, name, uid = namespace_of(service), name_of(service), service["metadata"]["uid"]
    # With whole seconds, a second restart could write the same value and so change nothing.
    stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    for _ in range(ATTEMPTS):
        spec = _restartable(service, roles)
        try:
            live = await client.patch(
                STORMSERVICES, namespace, name, _patch(service, roles, stamp), kind="json"
            )
        except ApiError as error:
            # The server's message does not say that a test failed.
            live = await client.get(STORMSERVICES, namespace, name)
            if live["metadata"]["uid"] != uid:
                raise StormrayError(f"StormService {name} was deleted") from error
            if live["metadata"]["generation"] == service["metadata"]["generation"]:
                raise
            if not _has(live, stamp):  # Else the patch landed, and its answer was lost.
                service = live
                continue
        if not _has(live, stamp):
            problem = "the API server dropped the annotation from the pod templates, so nothing restarts"
            raise StormrayError(f"{problem}; run `stormray doctor`")
        return list(_consequences(service, spec, roles))
    raise StormrayError(f"StormService {name} keeps being edited, so nothing was restarted; try again")


def _restartable(service: Json, roles: Collection[str]) -> ValidServiceSpec:
    name = name_of(service)
    if "deletionTimestamp" in service["metadata"]:
        raise StormrayError(f"StormService {name} is being deleted")
    require_unpaused(service)
    try:
        spec = read_service(msgspec.json.encode(service.get("spec") or {}))
        spec.budget  # noqa: B018
    except InvalidSpec as invalid:
        raise StormrayError(f"StormService {name} cannot roll while its spec is invalid: {invalid}") from None
    known = list(spec.template.valid_spec.roles)
    if not known:
        raise StormrayError(f"StormService {name} has no roles, so there is nothing to restart")
    if unknown := [each for each in roles if each not in known]:
        raise StormrayError(f"StormService {name} has no role {unknown[0]!r}; it has {', '.join(known)}")
    return spec


def _patch(service: Json, roles: Collection[str], stamp: str) -> list[Json]:
    """It addresses roles by position, so it holds only for the generation that was read."""
    patch: list[Json] = [
        {"op": "test", "path": f"/metadata/{field}", "value": service["metadata"][field]}
        for field in ("uid", "generation")
    ]
    for position, role in enumerate(service["spec"]["template"]["spec"]["roles"]):
        if not roles or role["name"] in roles:
            metadata = role["template"].get("metadata") or {}
            annotations = (metadata.get("annotations") or {}) | {RESTARTED_AT: stamp}
            path = f"/spec/template/spec/roles/{position}/template/metadata"
            patch.append({"op": "add", "path": path, "value": metadata | {"annotations": annotations}})
    return patch


def _has(service: Json, stamp: str) -> bool:
    return stamp.encode() in msgspec.json.encode(service.get("spec"))


def _consequences(service: Json, spec: ValidServiceSpec, roles: Collection[str]) -> Iterator[str]:
    name, budget = name_of(service), spec.budget
    if not budget.desired:
        yield "it has no groups, so no pod restarts"
    elif spec.spec.updates_in_place:
        which = f"the pods of {listed(sorted(set(roles)))}" if roles else "pods"
        yield f"all groups roll at once, each replacing {which} within the role's maxUnavailable and maxSurge"
    else:
        others = [each for each in spec.template.valid_spec.roles if roles and each not in roles]
        too = f", so the pods of {listed(others)} restart too" if others else ""
        limits = f"at most {budget.unavailable} of {budget.desired} unavailable and {budget.surge} extra"
        yield f"RollingUpdate replaces whole groups, with {limits}{too}"
        if (service.get("status") or {}).get("reason") == Reason.CANNOT_GROW:
            yield "a group cannot grow to its size, so its replacement may not fit; lower the role's count"
    if spec.partition:
        held = f"{spec.partition} of {plural(budget.desired, 'group')}"
        yield f"the partition holds back {held} until `stormray rollout promote {name}`"
    if is_frozen(service):
        yield "it is frozen, so nothing restarts until `stormray unfreeze`"
    if _APPLIED in (service["metadata"].get("annotations") or {}):
        yield "a later `kubectl apply` without --server-side removes the annotation, and so rolls them again"
