"""From stored JSON to models, with errors that name the field."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from pydantic import ValidationError

from reconciler.api.errors import InvalidSpec
from reconciler.api.models.fields import Model
from reconciler.api.models.scaler import RoleScalerStatus
from reconciler.api.models.statuses import PodSetStatus, RoleSetStatus, StormServiceStatus

M = TypeVar("M", bound=Model)

# Pydantic's messages for these name Python types.
_SHAPES = {"list_type": "a list", "tuple_type": "a list", "dict_type": "a map", "model_type": "a map"}


def without_nulls(value: Any) -> Any:
    """What holds no null is returned itself, so that a model shares its templates with their source."""
    if isinstance(value, dict):
        kept = {key: without_nulls(item) for key, item in value.items() if item is not None}
        return value if kept == value else kept
    if isinstance(value, list):
        items = [without_nulls(item) for item in value if item is not None]
        return value if items == value else items
    return value


def parse(model: type[M], value: object, path: str = "spec") -> M:
    try:
        return model.model_validate(without_nulls(value))
    except ValidationError as error:
        first = error.errors()[0]
        field = path + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"])
        if first["type"] == "missing":
            raise InvalidSpec(field, "is missing", "add it") from None
        if shape := _SHAPES.get(first["type"]):
            raise InvalidSpec(field, f"is not {shape}", f"write it as {shape}") from None
        if first["type"] == "too_short":
            raise InvalidSpec(field, "is empty", "add an entry") from None
        raise InvalidSpec(field, "is not valid", first["msg"][0].lower() + first["msg"][1:]) from None


def _status_reader(blank: M) -> Callable[[bytes], M]:
    """The controller writes the status, so one that it cannot read is `blank` and is simply written again."""

    def read(encoded: bytes) -> M:
        try:
            return blank.model_validate_json(encoded)
        except ValidationError:
            return blank

    return lru_cache(maxsize=256)(read)


service_status = _status_reader(StormServiceStatus())
roleset_status = _status_reader(RoleSetStatus())
podset_status = _status_reader(PodSetStatus(total_pods=0, ready_pods=0))
scaler_status = _status_reader(RoleScalerStatus(replicas=0, ready_replicas=0))
