"""The names that a version offers its users, as sets that can be compared."""

import functools
import json
import runpy
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

# The constants in `reconciler/api/keys.py` that are only parts of keys, or name the API.
_NOT_KEYS = {"GROUP", "VERSION", "API_VERSION", "AIBRIX_PREFIX", "PREFIX"}


@functools.cache
def declared(version):
    """By kind: those that can be read without a cluster."""
    printed = json.loads(version.script(Path(__file__).with_name("declared.py")))
    fields = {
        path
        for crd in version.crds()
        for each in crd["spec"]["versions"]
        for path in _fields(each["schema"]["openAPIV3Schema"], f"{crd['metadata']['name']}/{each['name']}")
    }
    return {kind: set(names) for kind, names in printed.items()} | {"fields": fields, "keys": _keys(version)}


def _fields(schema, path):
    yield path
    yield from (f"{path}={value}" for value in schema.get("enum", ()))
    for name, inner in schema.get("properties", {}).items():
        yield from _fields(inner, f"{path}.{name}")
    for holder in ("items", "additionalProperties"):
        if isinstance(schema.get(holder), dict):
            yield from _fields(schema[holder], f"{path}[]")


def _keys(version):
    constants = runpy.run_path(str(version.folder / "reconciler" / "api" / "keys.py"))
    values = (value for name, value in constants.items() if name.isupper() and name not in _NOT_KEYS)
    return {key for value in values for key in (value.values() if isinstance(value, dict) else [value])}


def stored_keys(item):
    """An object's labels with their values, its annotations, its finalizers and its conditions."""
    metadata, conditions = item["metadata"], item.get("status", {}).get("conditions") or ()
    labels = metadata.get("labels", {})
    marks = {*labels, *labels.values(), *metadata.get("annotations", {}), *metadata.get("finalizers", ())}
    return marks | {each["type"] for each in conditions}


def json_keys(document, path):
    if isinstance(document, dict):
        return {path}.union(*(json_keys(value, f"{path}.{key}") for key, value in document.items()))
    if isinstance(document, list):
        return {path}.union(*(json_keys(each, path) for each in document))
    return {path}


def log_keys(log):
    lines = (json.loads(line) for line in log.split("\n")[:-1] if line.startswith("{"))
    return {f"log.{key}" for line in lines for key in line}


def metric_names(text):
    """Each metric with its type, and with each of its labels."""
    families = [each for each in text_string_to_metric_families(text) if each.name.startswith("stormray_")]
    labelled = {
        f"{each.name}{{{key}}}" for each in families for sample in each.samples for key in sample.labels
    }
    return {f"{each.name} {each.type}" for each in families} | labelled
