"""Going back to an earlier revision of a StormService's template."""

from collections.abc import Iterator
from dataclasses import dataclass

from reconciler.api.errors import StormrayError
from reconciler.api.jsontypes import Json
from reconciler.api.text import plural
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.resources import STORMSERVICES
from reconciler.render.specs import ParsedTemplate
from stormray.common.connection import name_of, namespace_of
from stormray.rollout.actions import require_unpaused
from stormray.rollout.history import is_same, no_such_revision, revisions_of, template_of
from stormray.rollout.status import partition_of
from stormray.rollout.template_diff import changes


@dataclass(frozen=True)
class UndoResult:
    """The revision that an undo restored, and what that changed."""

    revision: int
    # False if the template was that revision's already.
    changed: bool
    changes: list[str]
    notes: tuple[str, ...] = ()


async def undo(client: Client, service: Json, number: int | None) -> UndoResult:
    """Restores revision `number`, or else the newest one that differs from the template in the spec.

    Under a partition that could be an earlier canary's, so there it is the revision that the rest run.
    """
    name = name_of(service)
    require_unpaused(service)
    revisions, present = await revisions_of(client, service), template_of(service)
    if number is None:
        # Not simply the last but one: the controller may not have recorded the present template.
        earlier = [each for each in reversed(revisions) if not is_same(each.template, present)]
        stable = service.get("status", {}).get("currentRevision") if partition_of(service) else None
        target = min(earlier, key=lambda each: each.name != stable, default=None)
        if target is None:
            raise StormrayError(f"StormService {name} has no earlier revision")
    elif (target := next((each for each in revisions if each.number == number), None)) is None:
        raise no_such_revision(name, number, [each.number for each in revisions])
    if is_same(target.template, present):
        return UndoResult(target.number, False, [])
    await _replace_template(client, service, target.template)
    if present is None:
        return UndoResult(target.number, True, [])
    notes = tuple(_lost_scalers(present, target.template))
    return UndoResult(target.number, True, changes(present, target.template), notes)


def _lost_scalers(present: ParsedTemplate, restored: ParsedTemplate) -> Iterator[str]:
    before, after = (
        {name for name, options in each.model.spec.role_options.items() if options.scaler}
        for each in (present, restored)
    )
    for role in restored.model.spec.roles:
        if role.name in before - after:
            count = plural(role.replicas, "replica")
            yield f"that revision has no scaler for {role.name}, which returns to {count} in each group now"


async def _replace_template(client: Client, service: Json, template: ParsedTemplate) -> None:
    # The generation, because every status write moves the resource version during a rollout.
    guards = {field: service["metadata"][field] for field in ("uid", "generation")}
    patch: list[Json] = [
        *({"op": "test", "path": f"/metadata/{field}", "value": value} for field, value in guards.items()),
        {"op": "replace", "path": "/spec/template", "value": template.source},
    ]
    namespace, name = namespace_of(service), name_of(service)
    try:
        await client.patch(STORMSERVICES, namespace, name, patch, kind="json")
    except ApiError as error:
        # The server's message does not say that a test failed.
        live = await client.get(STORMSERVICES, namespace, name)
        if guards.items() <= live["metadata"].items():
            raise
        if not is_same(template, template_of(live)):  # Else the patch landed, and its answer was lost.
            problem = f"StormService {name} was edited meanwhile, so nothing was undone; look, and try again"
            raise StormrayError(problem) from error
