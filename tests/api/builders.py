"""Valid specs and views, so that a test shows only what is particular to it."""

from typing import Any

import msgspec

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.views import Document, PodView, decode_document, decode_pod
from reconciler.render.specs import ValidRoleSetSpec, ValidServiceSpec, read_roleset, read_service

encode = msgspec.json.encode
RACK = "example.com/rack"


def template(
    image: str = "engine:v1", container: Json | None = None, metadata: Any = None, **spec: Any
) -> Json:
    containers = [{"name": "engine", "image": image, **(container or {})}]
    return {"spec": {"containers": containers, **spec}} | ({"metadata": metadata} if metadata else {})


def role(name: str = "decode", replicas: int = 1, image: str = "engine:v1", **fields: Any) -> Json:
    return {"name": name, "replicas": replicas, "template": template(image), **fields}


def roleset_spec(*roles: Json, **fields: Any) -> Json:
    return {"roles": list(roles or [role()]), **fields}


def service_spec(group: Json | None = None, **fields: Any) -> Json:
    return {
        "selector": {"matchLabels": {"app": "chat"}},
        "template": {"metadata": {"labels": {"app": "chat"}}, "spec": group or roleset_spec()},
        **fields,
    }


def valid_spec(*roles: Json, **fields: Any) -> ValidRoleSetSpec:
    return read_roleset(encode(roleset_spec(*roles, **fields)))


def service(group: Json | None = None, **fields: Any) -> ValidServiceSpec:
    return read_service(encode(service_spec(group, **fields)))


def manifest(kind: str, spec: Json, name: str = "chat", namespace: str = "prod", **metadata: Any) -> Json:
    metadata = {"name": name, "namespace": namespace, **metadata}
    return {"apiVersion": keys.API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def stored(body: Json, **metadata: Any) -> bytes:
    """`body` as the API server would return it."""
    given = {"uid": f"uid-{body['metadata']['name']}", "resourceVersion": "1", "generation": 1}
    return encode(body | {"metadata": given | body["metadata"] | metadata})


def document(body: Json, **metadata: Any) -> Document:
    return decode_document(stored(body, **metadata))


def pod_view(body: Json, **metadata: Any) -> PodView:
    return decode_pod(stored(body, **metadata))


def owned_by(kind: str, name: str, api_version: str = keys.API_VERSION) -> list[Json]:
    return [{"apiVersion": api_version, "kind": kind, "name": name, "uid": f"uid-{name}", "controller": True}]


SERVICE = document(manifest("StormService", {}, labels={"team": "ml"}))
ROLESET = document(
    manifest("RoleSet", {}, "chat-roleset-bcdfg"),
    ownerReferences=owned_by("StormService", "chat"),
    labels={keys.SERVICE_NAME: "chat"},
    annotations={keys.ROLESET_INDEX: "2"},
)
