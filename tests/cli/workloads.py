"""Small manifests for the demo's tests."""

import yaml

from reconciler.api.keys import API_VERSION


def role(name: str = "engine", replicas: int = 1, limits: dict | None = None, **pod_spec) -> dict:
    container = {"name": "main", "image": "example.com/engine:1", "resources": {"limits": limits or {}}}
    return {"name": name, "replicas": replicas, "template": {"spec": {"containers": [container], **pod_spec}}}


def service(*roles: dict, replicas: int = 1, key: str = "", namespace: str = "default", **spec) -> dict:
    policy = {"topologyPolicy": {"scope": "RoleSet", "key": key, "mode": "Required"}} if key else {}
    return {
        "apiVersion": API_VERSION,
        "kind": "StormService",
        "metadata": {"name": "chat", "namespace": namespace},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": "chat"}},
            "template": {"metadata": {"labels": {"app": "chat"}}, "spec": {"roles": list(roles), **policy}},
            **spec,
        },
    }


def written(folder, *objects: dict) -> str:
    path = folder / "service.yaml"
    path.write_text(yaml.safe_dump_all(objects, sort_keys=False))
    return str(path)
