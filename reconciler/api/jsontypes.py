"""JSON as Kubernetes sends it."""

from typing import Any

Json = dict[str, Any]


def without(value: Json, *keys: str) -> Json:
    """A shallow copy that lacks `keys`."""
    return {name: item for name, item in value.items() if name not in keys}
