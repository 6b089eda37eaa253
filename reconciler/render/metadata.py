"""What every child's metadata has: an owner, a slot, and a record of the labels that we own."""

from collections.abc import Mapping

import msgspec

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.views import View
from reconciler.render.slots import slot_of

# Which replica an object is. Nobody else may change these.
IDENTITY = (
    keys.SERVICE_NAME,
    keys.ROLESET_NAME,
    keys.ROLE_NAME,
    keys.REPLICA_INDEX,
    keys.PODSET_NAME,
    keys.MEMBER_INDEX,
)
# Which template it runs. Another controller's in-place update may change these.
VERSIONS = (keys.TEMPLATE_HASH, keys.ROLE_REVISION, keys.ROLE_REVISION_NAME)
RESERVED = IDENTITY + VERSIONS

_records = msgspec.json.Decoder(dict[str, str])


def home_slot(view: View) -> int:
    """The slot of a StormService, RoleSet or PodSet. A RoleSet's PodSets share its slot."""
    return slot_of(view.namespace, view.owner_name if view.owner_kind == "RoleSet" else view.name)


def child_metadata(
    kind: str, owner: View, name: str, labels: Mapping[str, str], annotations: Mapping[str, str] | None = None
) -> Json:
    reference = {
        "apiVersion": keys.API_VERSION,
        "kind": kind,
        "name": owner.name,
        "uid": owner.uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }
    return {
        "name": name,
        "namespace": owner.namespace,
        "labels": {**labels, keys.SLOT: str(home_slot(owner))},
        "annotations": dict(annotations or {}),
        "ownerReferences": [reference],
    }


def manifest(api_version: str, kind: str, metadata: Json, **fields: object) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def record_of(labels: Mapping[str, str]) -> str:
    return msgspec.json.encode({key: labels[key] for key in RESERVED if key in labels}).decode()


def recorded_labels(view: View) -> dict[str, str]:
    """Empty for an object that another controller made and we have yet to adopt."""
    try:
        return _records.decode(view.annotations.get(keys.LABEL_RECORD, "{}"))
    except msgspec.DecodeError:
        return {}


def template_hash(replica: View) -> str:
    """Our hash of the template that a replica runs."""
    return replica.annotations.get(keys.ADOPTED_HASH) or replica.labels.get(keys.TEMPLATE_HASH, "")


def service_of(roleset: View) -> str:
    owned = roleset.owner_kind == "StormService"
    return roleset.owner_name if owned else roleset.labels.get(keys.SERVICE_NAME, "")


def revision_of(roleset: View) -> str:
    return roleset.annotations.get(keys.REVISION) or roleset.labels.get(keys.SERVICE_REVISION, "")
