"""Canonical forms and hashes of user intent.

A changed hash restarts a fleet, so nothing here may change what an existing input hashes to.
"""

import hashlib
import json
from functools import lru_cache
from typing import Any

import msgspec

from reconciler.api.jsontypes import Json
from reconciler.api.models.specs import RoleSetSpec, RoleSetTemplate, RoleSpec
from reconciler.api.pods.quantity import parse_quantity

ALPHABET = "bcdfghjklmnpqrstvwxz2456789"

_CONTAINER = {
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
    "stdin": False,
    "stdinOnce": False,
    "tty": False,
}
_PROBE = {
    "initialDelaySeconds": 0,
    "timeoutSeconds": 1,
    "periodSeconds": 10,
    "successThreshold": 1,
    "failureThreshold": 3,
}
# By enclosing field: what the API server or AIBrix's CRDs fill in, and the zeros that Go leaves out.
_DEFAULTS: dict[str, Json] = {
    "spec": {
        "restartPolicy": "Always",
        "dnsPolicy": "ClusterFirst",
        "schedulerName": "default-scheduler",
        "terminationGracePeriodSeconds": 30,
        "enableServiceLinks": True,
        "serviceAccountName": "default",
        "hostNetwork": False,
        "hostPID": False,
        "hostIPC": False,
        "volumeMode": "Filesystem",
    },
    **dict.fromkeys(("containers", "initContainers"), _CONTAINER),
    **dict.fromkeys(("livenessProbe", "readinessProbe", "startupProbe"), _PROBE),
    **{source: {"defaultMode": 0o644} for source in ("secret", "configMap", "downwardAPI", "projected")},
    "ports": {"protocol": "TCP", "hostPort": 0},
    "httpGet": {"scheme": "HTTP", "path": "/"},
    "fieldRef": {"apiVersion": "v1"},
    "resourceFieldRef": {"divisor": "0"},
    "serviceAccountToken": {"expirationSeconds": 3600},
    "azureDisk": {"fsType": "ext4", "cachingMode": "ReadWrite", "kind": "Shared"},
    "iscsi": {"iscsiInterface": "default"},
    "rbd": {"keyring": "/etc/ceph/keyring", "pool": "rbd", "user": "admin"},
    "scaleIO": {"fsType": "xfs", "storageMode": "ThinProvisioned"},
}
_MEANS_SOMETHING_EMPTY = {
    "emptyDir",
    "labelSelector",
    "namespaceSelector",
    "storageClassName",
    "coschedulingSchedulingStrategy",
    "godelSchedulingStrategy",
    "volcanoSchedulingStrategy",
}
# Maps whose keys are the user's, so an empty value is still a value.
_FREE_FORM = {"labels", "annotations", "nodeSelector", "matchLabels", "volumeAttributes", "options"}
_QUANTITY_MAPS = {"limits", "requests", "overhead", "minResources"}
_QUANTITIES = {"sizeLimit", "divisor"}


def canonical(value: Any, field: str = "") -> Any:
    """`value` without what makes no difference: nulls, empties, defaults and quantity spelling."""
    if isinstance(value, list):
        return [canonical(item, field) for item in value if item is not None]
    if not isinstance(value, dict):
        if field in _QUANTITIES:
            return _quantity(value)
        return int(value) if isinstance(value, float) and value.is_integer() else value
    present = {key: item for key, item in value.items() if item is not None}
    if field in _FREE_FORM:
        return present
    if field in _QUANTITY_MAPS:
        return {key: _quantity(item) for key, item in present.items()}
    defaults = {"readOnly": False, **_DEFAULTS.get(field, {})}
    if field in ("containers", "initContainers"):
        defaults["imagePullPolicy"] = _default_pull_policy(str(present.get("image", "")))
        present["resources"] = _without_implied_requests(present.get("resources", {}))
    if field == "image":
        defaults["pullPolicy"] = _default_pull_policy(str(present.get("reference", "")))
    result = {}
    for key, original in present.items():
        item = canonical(original, key)
        empty = item in ("", [], {}) and key not in _MEANS_SOMETHING_EMPTY
        if not empty and item != defaults.get(key):
            result[key] = item
    return result


def _quantity(value: object) -> object:
    try:
        return str(parse_quantity(value))
    except ValueError:
        return value


def _without_implied_requests(resources: Any) -> Any:
    """The API server fills in a container's missing requests from its limits."""
    match resources:
        case {"limits": dict(limits), "requests": dict(requests)}:
            own = {
                key: item for key, item in requests.items() if _quantity(item) != _quantity(limits.get(key))
            }
            return resources | {"requests": own}
    return resources


def _default_pull_policy(image: str) -> str:
    name, _, pinned = image.partition("@")
    tag = name.rpartition("/")[2].partition(":")[2]
    return "Always" if tag == "latest" or not (tag or pinned) else "IfNotPresent"


def sha256_of(value: object) -> bytes:
    """The hash of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).digest()


def digest(value: object, length: int = 6) -> str:
    """Lowercase letters and digits that spell no words."""
    number = int.from_bytes(sha256_of(value))
    letters = []
    for _ in range(length):
        number, digit = divmod(number, len(ALPHABET))
        letters.append(ALPHABET[digit])
    return "".join(letters)


def canonical_pod_template(template: Json) -> Json:
    """Nothing may modify the result: each of a template's hashes is made from the same one."""
    return _canonical_pod_template(msgspec.json.encode(template))


@lru_cache(maxsize=32)
def _canonical_pod_template(encoded: bytes) -> Json:
    template = msgspec.json.decode(encoded)
    metadata = template.get("metadata")
    if isinstance(metadata, dict):
        metadata = {key: metadata.get(key) for key in ("labels", "annotations", "finalizers")}
    result: Json = canonical(template | {"metadata": metadata})
    return result


def role_hash(template: Json, size: int = 1) -> str:
    return digest({"template": canonical_pod_template(template)} | ({"size": size} if size > 1 else {}))


def imageless_hash(template: Json) -> str:
    """Equal for two templates exactly when new images turn a pod of one into a pod of the other."""
    spec = template["spec"]
    containers = [container | {"image": "any:any"} for container in spec["containers"]]
    return digest(canonical_pod_template(template | {"spec": spec | {"containers": containers}}), 12)


def _role_form(role: RoleSpec) -> Json:
    form: Json = canonical(role.model_dump(by_alias=True, exclude_defaults=True, exclude={"template"}))
    return form | {"template": canonical_pod_template(role.template)}


def _spec_form(spec: RoleSetSpec) -> Json:
    form: Json = canonical(spec.model_dump(by_alias=True, exclude_defaults=True, exclude={"roles"}))
    return form | {"roles": [_role_form(role) for role in spec.roles]}


def metadata_form(template: RoleSetTemplate) -> Json:
    form: Json = canonical({"labels": template.metadata.labels, "annotations": template.metadata.annotations})
    return form


def revision_form(template: RoleSetTemplate) -> Json:
    """Two templates are the same revision exactly when these are equal."""
    return {"metadata": metadata_form(template), "spec": _spec_form(template.spec)}


def replacing_form(spec: RoleSetSpec) -> Json:
    """The part of a spec whose change makes `RollingUpdate` replace RoleSets."""
    form = _spec_form(spec)
    kept = ("name", "upgradeOrder", "podGroupSize", "stateful", "template", "schedulingStrategy")
    return {
        "updateStrategy": spec.update_strategy,
        "schedulingStrategy": form.get("schedulingStrategy"),
        "roles": [
            {key: role_form.get(key) for key in kept} | {"type": role.update_strategy.type}
            for role, role_form in zip(spec.roles, form["roles"], strict=True)
        ],
    } | ({"computeDomain": form["computeDomain"]} if spec.compute_domain else {})
