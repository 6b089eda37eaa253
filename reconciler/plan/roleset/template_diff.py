"""Comparing a template with what runs, without the help of a hash."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.render.canonical import canonical, canonical_pod_template
from reconciler.render.gangs import MARKERS
from reconciler.render.metadata import RESERVED
from reconciler.render.replicas import MEMBER_VARIABLES, ROLE_VARIABLES

_INJECTED_VARIABLES = {*ROLE_VARIABLES, *MEMBER_VARIABLES, "POD_GROUP_SIZE"}
_INJECTED_KEYS = {*RESERVED, *MARKERS, keys.ROLESET_INDEX, "name", "previous-owner"}
_COLOCATION_KEYS = {keys.SERVICE_NAME, keys.ROLESET_NAME, keys.ROLE_NAME}
_CONTAINERS = ("containers", "initContainers")


@dataclass(frozen=True)
class Difference:
    """One field that a template sets and a running pod does not share."""

    # Without list positions, such as spec.containers.image.
    path: str
    wanted: Any
    actual: Any


def differences(template: Json, pod: Json) -> list[Difference]:
    """The fields that `template` sets and `pod` does not share. What was added to the pod is ignored."""
    return list(_walk(_intent(template), _intent(pod), ""))


def same_intent(template: Json, other: Json) -> bool:
    return _intent(template).get("spec") == _intent(other).get("spec") and not differences(template, other)


def is_decisive(difference: Difference) -> bool:
    """Whether it shows another template. Admission webhooks could have made any other difference."""
    parts, wanted, actual = difference.path.split("."), difference.wanted, difference.actual
    if parts[0] != "spec" or len(parts) < 2 or parts[1] not in _CONTAINERS:
        return False
    match parts[2:]:
        case [] | ["env"]:
            return True
        case ["image"]:
            return not _is_mirror(str(wanted), str(actual))
        case ["invocation"]:  # A wrapper may have been put in front, or a flag behind.
            words = list(actual or ())
            return all(words[start : start + len(wanted)] != wanted for start in range(len(words)))
        case ["env", "value"]:  # A search path may have been extended.
            return not re.search(rf"(^|[ :]){re.escape(str(wanted))}([ :]|$)", str(actual or ""))
    return False


def _is_mirror(wanted: str, actual: str) -> bool:
    """The same image from another registry, or resolved to a digest."""
    wanted, actual = wanted.rpartition("/")[2], actual.rpartition("/")[2]
    return (
        actual == wanted
        or actual.partition("@")[0] in (wanted, f"{wanted}:latest")
        or ("@" not in wanted and actual.startswith(f"{wanted.partition(':')[0]}@"))
    )


def _intent(template: Json) -> Json:
    """The canonical template, less what either controller injects."""
    form = canonical_pod_template({"metadata": template.get("metadata"), "spec": template.get("spec")})
    spec = {key: value for key, value in form.get("spec", {}).items() if key not in ("hostname", "subdomain")}
    for field in _CONTAINERS:
        spec[field] = [_container(container) for container in spec.get(field, ())]
    affinity = spec.get("affinity", {})
    terms = {
        kind: [term for term in listed if not _is_colocation(term)]
        for kind, listed in affinity.get("podAffinity", {}).items()
    }
    metadata = {
        field: {
            key: value
            for key, value in form.get("metadata", {}).get(field, {}).items()
            if key not in _INJECTED_KEYS and not key.startswith(keys.PREFIX)
        }
        for field in ("labels", "annotations")
    }
    spec["affinity"] = affinity | {"podAffinity": terms}
    result: Json = canonical({"metadata": metadata, "spec": spec})
    return result


def _container(container: Json) -> Json:
    return container | {
        "env": [entry for entry in container.get("env", ()) if entry.get("name") not in _INJECTED_VARIABLES],
        "invocation": [*container.get("command", ()), *container.get("args", ())],
        "command": None,
        "args": None,
    }


def _is_colocation(entry: Json) -> bool:
    labels = entry.get("podAffinityTerm", entry).get("labelSelector", {}).get("matchLabels", {})
    return keys.SERVICE_NAME in labels and labels.keys() <= _COLOCATION_KEYS


def _walk(wanted: Any, actual: Any, path: str) -> Iterator[Difference]:
    if isinstance(wanted, dict) and wanted:
        for key, value in wanted.items():
            inner = actual.get(key) if isinstance(actual, dict) else None
            yield from _walk(value, inner, f"{path}.{key}".lstrip("."))
    elif isinstance(wanted, list) and all(isinstance(item, dict) for item in wanted):
        present = [item for item in actual if isinstance(item, dict)] if isinstance(actual, list) else []
        for item in wanted:
            namesakes = (other for other in present if other.get("name") == item.get("name"))
            found = (list(_walk(item, other, path)) for other in namesakes)
            yield from min(found, key=len, default=[Difference(path, item, None)])
    elif wanted != actual:
        yield Difference(path, wanted, actual)
