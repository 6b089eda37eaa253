"""JSON as Kubernetes sends it."""

from typing import Any

Json = dict[str, Any]
