"""The mistakes that the API server would refuse, and that the controller therefore never looks for."""

import difflib
import unicodedata
from collections.abc import Collection
from functools import cache
from typing import Any

from reconciler.api.crds import definitions
from reconciler.api.errors import InvalidSpec
from reconciler.api.jsontypes import Json

_TYPES: dict[str, tuple[type, str]] = {
    "object": (dict, "a map"),
    "array": (list, "a list"),
    "string": (str, "text"),
    "integer": (int, "a whole number"),
    "boolean": (bool, "true or false"),
}
_STRINGS = {"type": "object", "additionalProperties": {"type": "string"}}
_METADATA = {
    "type": "object",
    "properties": {"labels": _STRINGS, "annotations": _STRINGS},
    "x-kubernetes-preserve-unknown-fields": True,
}
# A pod template may hold fields newer than we are. But a near miss of one of these would be
# skipped, and the plan would be wrong.
_POD_FIELDS = (
    "affinity",
    "initContainers",
    "nodeSelector",
    "priorityClassName",
    "runtimeClassName",
    "tolerations",
    "topologySpreadConstraints",
)
_REQUEST_FIELDS = ("deviceClassName", "selectors", "allocationMode", "count")
_NEAR = 0.88
_NEAR_SHORT = 0.75
_NEAR_KIND = 0.85


def check_object(body: Json) -> None:
    """Unknown fields and wrong types, as under `kubectl apply`. The status is ignored there too."""
    _check({key: value for key, value in body.items() if key != "status"}, _schemas()[body["kind"]], "")


def check_pod_spec(spec: Json, path: str) -> None:
    _check_near_misses(spec, _POD_FIELDS, path)
    if isinstance(affinity := spec.get("affinity"), dict):
        _check_known(affinity, ("nodeAffinity", "podAffinity", "podAntiAffinity"), f"{path}.affinity")
    for field in ("containers", "initContainers"):
        for index, container in enumerate(spec.get(field, ())):
            here = f"{path}.{field}[{index}]"
            _check_near_misses(container, ("resources",), here)
            for key in ("limits", "requests"):
                if key in container:
                    raise InvalidSpec(f"{here}.{key}", "is not a field", "indent it under resources")
            for key in (key for key in _POD_FIELDS if key in container):
                raise InvalidSpec(
                    f"{here}.{key}", "is not a field of a container", "move it beside containers"
                )
            if isinstance(resources := container.get("resources"), dict):
                _check_known(resources, ("limits", "requests", "claims"), f"{here}.resources")


def check_claim_template(body: Json) -> None:
    """Near misses of what is read of a ResourceClaimTemplate, whose types have been checked."""
    claim, path = body["spec"]["spec"], "spec.spec.devices"
    _check_known(claim, ("devices",), "spec.spec")
    _check_known(devices := claim.get("devices", {}), ("requests", "constraints", "config"), path)
    for index, request in enumerate(devices.get("requests", ())):
        _check_known(request, ("name", "exactly", "firstAvailable"), here := f"{path}.requests[{index}]")
        _check_near_misses(request.get("exactly", {}), _REQUEST_FIELDS, f"{here}.exactly", _NEAR_SHORT)


def meant_kind(written: str, kinds: Collection[str]) -> str:
    """The kind that `written` misspells, if any. Skipping such an object would change the answer."""
    if written in kinds:
        return ""
    folded = {kind.casefold(): kind for kind in kinds}
    close = difflib.get_close_matches(
        unicodedata.normalize("NFKC", written).casefold(), folded, 1, _NEAR_KIND
    )
    return folded[close[0]] if close else ""


@cache
def _schemas() -> dict[str, Json]:
    found = {}
    for definition in definitions():
        schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        schema["properties"]["metadata"] = _METADATA
        found[definition["spec"]["names"]["kind"]] = schema
    return found


def _check(value: Any, schema: Json, path: str) -> None:
    if schema.get("type") in _TYPES and type(value) is not (expected := _TYPES[schema["type"]])[0]:
        raise InvalidSpec(path, f"is not {expected[1]}", _type_fix(value, expected[0]))
    if isinstance(value, list) and "items" in schema:
        for index, item in enumerate(value):
            _check(item, schema["items"], f"{path}[{index}]")
    elif isinstance(value, dict):
        known, others = schema.get("properties", {}), schema.get("additionalProperties", {})
        if known and not schema.get("x-kubernetes-preserve-unknown-fields"):
            _check_known(value, known, path)
        for key, item in value.items():
            _check(item, known.get(key, others), f"{path}.{key}".lstrip("."))


def _type_fix(value: Any, expected: type) -> str:
    if expected is str and not isinstance(value, dict | list):
        return "quote it"
    quoted = isinstance(value, str) and (value.isdecimal() or value in ("true", "false"))
    return "remove the quotes" if quoted and expected in (int, bool) else "correct it"


def _check_known(value: Json, known: Collection[str], path: str) -> None:
    for key in (key for key in value if key not in known):
        close = difflib.get_close_matches(key, known, 1)
        fix = f"did you mean {close[0]}?" if close else f"the fields here are {', '.join(known)}"
        raise InvalidSpec(f"{path}.{key}".lstrip("."), "is not a field", fix)


def _check_near_misses(value: Json, known: Collection[str], path: str, near: float = _NEAR) -> None:
    for key in value:
        if key not in known and (close := difflib.get_close_matches(key, known, 1, near)):
            raise InvalidSpec(f"{path}.{key}", "is not a field", f"did you mean {close[0]}?")
