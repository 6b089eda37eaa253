"""Checks of a pod template, limited to the parts that rendering touches or that become labels.

Everything else is the API server's to judge, when a pod is created with strict validation.
"""

from typing import Annotated, Any

from pydantic import Field

from reconciler.api.errors import InvalidSpec
from reconciler.api.jsontypes import Json
from reconciler.api.models.fields import Model
from reconciler.api.models.parse import parse
from reconciler.api.selectors import is_label_key, is_label_value


class _Named(Model):
    name: str


class _Port(Model):
    host_port: Annotated[int, Field(ge=0, le=65535)] = 0
    container_port: Annotated[int, Field(ge=0, le=65535)] = 0


class _Weighted(Model):
    weight: Annotated[int, Field(ge=1, le=100)]


class _Container(_Named):
    ports: tuple[_Port, ...] = ()
    image: str = ""
    env: tuple[_Named, ...] = ()


class _NodeTerm(Model):
    match_expressions: tuple[Json, ...] = ()
    match_fields: tuple[Json, ...] = ()


class _NodeSelector(Model):
    node_selector_terms: tuple[_NodeTerm, ...] = ()


class _NodeAffinity(Model):
    required_during_scheduling_ignored_during_execution: _NodeSelector | None = None
    preferred_during_scheduling_ignored_during_execution: tuple[_Weighted, ...] = ()


class _PodAffinity(Model):
    required_during_scheduling_ignored_during_execution: tuple[Json, ...] = ()
    preferred_during_scheduling_ignored_during_execution: tuple[Json, ...] = ()


class _Affinity(Model):
    node_affinity: _NodeAffinity | None = None
    pod_affinity: _PodAffinity | None = None


class _Constraint(Model):
    topology_key: str
    when_unsatisfiable: str
    max_skew: Annotated[int, Field(ge=1, lt=2**31)]
    min_domains: Annotated[int, Field(ge=1, lt=2**31)] = 1
    match_label_keys: tuple[str, ...] = ()


class _Spec(Model):
    containers: Annotated[list[_Container], Field(min_length=1)]
    init_containers: tuple[_Container, ...] = ()
    affinity: _Affinity | None = None
    topology_spread_constraints: tuple[_Constraint, ...] = ()


class _Metadata(Model):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    finalizers: tuple[str, ...] = ()


class _Template(Model):
    metadata: _Metadata | None = None
    spec: _Spec


_METADATA_FIELDS = {"labels", "annotations", "finalizers", "name", "namespace", "creationTimestamp"}


def check_pod_template(template: Json, path: str) -> None:
    parse(_Template, template, path)
    metadata = template.get("metadata", {})
    _check_fields(template, {"metadata", "spec"}, path)
    _check_fields(metadata, _METADATA_FIELDS, f"{path}.metadata")
    check_labels(metadata.get("labels", {}), f"{path}.metadata.labels")


def _check_fields(value: dict[str, Any], known: set[str], path: str) -> None:
    for key in sorted(value.keys() - known):
        raise InvalidSpec(f"{path}.{key}", "is not a field of a pod template", "correct or remove it")


def check_labels(labels: dict[str, str], path: str) -> None:
    for key, value in labels.items():
        if not is_label_key(key):
            raise InvalidSpec(path, f"has the key {key!r}", "use a label key such as example.com/name")
        check_label_value(value, f"{path}[{key!r}]")


def check_label_value(value: str, path: str) -> None:
    if not is_label_value(value):
        raise InvalidSpec(
            path,
            f"is {value!r}, which cannot be a label value",
            "use at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end",
        )
