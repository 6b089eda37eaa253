"""Builders of valid manifests, so that a test shows only what is special about its own."""

from reconciler.api.keys import API_VERSION
from stormray.sandbox import GPU, RACK

BY_RACK = {"scope": "RoleSet", "key": RACK, "mode": "Required"}


def pod_template(image="engine:1", gpus=0, labels=None, container=None, **spec):
    main = {"name": "main", "image": image, **({"resources": {"limits": {GPU: gpus}}} if gpus else {})}
    template = {"spec": {"containers": [main | (container or {})], **spec}}
    return template | ({"metadata": {"labels": labels}} if labels else {})


def role(name="decode", replicas=1, *, image="engine:1", gpus=0, size=None, template=None, **fields):
    grouped = {"podGroupSize": size} if size else {}
    return (
        {"name": name, "replicas": replicas, "template": template or pod_template(image, gpus)}
        | grouped
        | fields
    )


def three_forms(replicas=2, **fields):
    """A stateless, a stateful and a grouped role."""
    return [
        role("router", replicas, **fields),
        role("prefill", replicas, stateful=True, **fields),
        role("decode", replicas, size=2, **fields),
    ]


def manifest(kind, name, spec, **metadata):
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def service(*roles, name="chat", replicas=1, strategy=None, paused=None, **group):
    """`group` holds the other fields of the RoleSet spec."""
    spec = {
        "replicas": replicas,
        "paused": paused,
        "updateStrategy": strategy,
        "selector": {"matchLabels": {"app": "llm"}},
        "template": {
            "metadata": {"labels": {"app": "llm"}},
            "spec": {"roles": list(roles or [role()]), **group},
        },
    }
    return manifest("StormService", name, {key: value for key, value in spec.items() if value is not None})


def roleset(*roles, name="solo", **group):
    return manifest("RoleSet", name, {"roles": list(roles or [role()]), **group})


def podset(name="set", size=3, template=None, **fields):
    return manifest("PodSet", name, {"podGroupSize": size, "template": template or pod_template(), **fields})
