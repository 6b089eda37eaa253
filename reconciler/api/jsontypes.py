"""JSON as Kubernetes sends it."""

from typing import Any

Json = dict[str, Any]


def without(value: Json, key: str) -> Json:
    """A shallow copy that lacks `key`."""
    return {name: item for name, item in value.items() if name != key}
