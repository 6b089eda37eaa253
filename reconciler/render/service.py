"""A StormService's children: RoleSets, revisions and the headless Service."""

from dataclasses import dataclass

from jsonpointer import escape

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.views import View
from reconciler.render import names
from reconciler.render.canonical import digest
from reconciler.render.metadata import child_metadata, home_slot, manifest
from reconciler.render.slots import slot_of
from reconciler.render.specs import ParsedTemplate
from reconciler.render.spread import uses_spread

# A template that was copied from a running RoleSet does not pass its state on.
_STATE = (
    keys.MOVE_REQUESTED,
    keys.MOVE,
    keys.SUCCEEDS,
    keys.DRAIN_REQUEST,
    keys.DRAINED,
    keys.SCALED_ROLES,
    keys.RECREATIONS,
)
# An update in place leaves these on a RoleSet.
_KEPT = (keys.PREFIX, keys.NODE_HISTORY)


@dataclass(frozen=True)
class Revision:
    """One revision of a StormService's template, as its ControllerRevision records it."""

    name: str
    number: int
    template: ParsedTemplate


def controller_revision(service: View, template: ParsedTemplate, number: int, collisions: int) -> Json:
    hashed = digest([template.form, collisions])
    labels = {keys.REVISION_OWNER: service.name, keys.REVISION_HASH: hashed}
    metadata = child_metadata("StormService", service, names.revision_name(service.name, hashed), labels)
    data = {"spec": {"template": template.source | {"$patch": "replace"}}}
    return manifest("apps/v1", "ControllerRevision", metadata, revision=number, data=data)


def headless_spec(service: str) -> Json:
    return {
        "type": "ClusterIP",
        "clusterIP": "None",
        "selector": {keys.SERVICE_NAME: service},
        "publishNotReadyAddresses": True,
    }


def headless_service(service: View) -> Json:
    metadata = child_metadata("StormService", service, service.name, service.labels)
    return manifest("v1", "Service", metadata, spec=headless_spec(service.name))


def roleset_labels(service: View, name: str, revision: str) -> dict[str, str]:
    """The labels that the controller owns on a RoleSet."""
    return {
        keys.SERVICE_NAME: service.name,
        keys.SLOT: str(slot_of(service.namespace, name)),
        keys.OWNER_SLOT: str(home_slot(service)),
    } | ({keys.SERVICE_REVISION: revision} if revision else {})


def placement_annotations(template: ParsedTemplate, replicas: int, replaced: bool) -> dict[str, str | None]:
    """What placement must know of a RoleSet's service. `replaced` is whether rollouts replace RoleSets."""
    policy = template.model.spec.topology_policy
    # Where the RoleSets share a domain, placing one needs to know how many the service has.
    shares_domain = policy is not None and policy.scope != "RoleSet"
    spreads = replaced and uses_spread(template.model.spec)
    return {
        keys.SERVICE_REPLICAS: str(replicas) if shares_domain else None,
        keys.COHORT: template.replacing[:12] if spreads else None,
    }


def roleset(
    service: View,
    name: str,
    index: int,
    replicas: int,
    revision: Revision,
    current: Revision,
    replaced: bool = True,
) -> Json:
    template = revision.template
    annotations = {keys.REVISION: revision.name, keys.ROLESET_INDEX: str(index)}
    annotations |= {
        key: value for key, value in placement_annotations(template, replicas, replaced).items() if value
    }
    for role in (each.name for each in template.model.spec.roles):
        same = current is revision or current.template.pod_templates.get(role) == template.pod_templates[role]
        source = current if same else revision
        annotations[names.role_key(keys.ROLE_REVISION, role)] = str(source.number)
        annotations[names.role_key(keys.ROLE_REVISION_NAME, role)] = source.name
    written = template.model.metadata
    inherited = {key: value for key, value in written.annotations.items() if key not in _STATE}
    metadata = child_metadata("StormService", service, name, {}, inherited | annotations) | {
        "generateName": name[: -names.SUFFIX],
        "labels": written.labels | roleset_labels(service, name, revision.name),
        "finalizers": [keys.FINALIZERS["RoleSet"]],
    }
    return manifest(keys.API_VERSION, "RoleSet", metadata, spec=template.source.get("spec") or {})


def retarget_patch(present: View, body: Json, overwrite: bool) -> list[Json]:
    """The JSON patch that turns a RoleSet into `body`. `overwrite` also drops keys that are not ours."""
    patch: list[Json] = [{"op": "add", "path": "/spec", "value": body["spec"]}]
    for field, held in (("labels", present.labels), ("annotations", present.annotations)):
        wanted = body["metadata"][field]
        if not held:
            patch.append({"op": "add", "path": f"/metadata/{field}", "value": wanted})
            continue
        patch += [
            {"op": "add", "path": metadata_pointer(field, key), "value": value}
            for key, value in wanted.items()
            if held.get(key) != value
        ]
        dropped = (key for key in held if overwrite and key not in wanted and not key.startswith(_KEPT))
        patch += [{"op": "remove", "path": metadata_pointer(field, key)} for key in dropped]
    return patch


def metadata_pointer(field: str, key: str) -> str:
    return f"/metadata/{field}/{escape(key)}"
