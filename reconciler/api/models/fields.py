"""Building blocks of the models. An attribute's docstring is its text in `kubectl explain`."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema
from pydantic.alias_generators import to_camel

from reconciler.api.selectors import LABEL_KEY_PATTERN

_INT_OR_STRING = {"x-kubernetes-int-or-string": True}

Int32 = Annotated[int, Field(json_schema_extra={"format": "int32"})]
Int64 = Annotated[int, Field(json_schema_extra={"format": "int64"})]
IntOrPercent = Annotated[int | str, WithJsonSchema(_INT_OR_STRING)]
Quantity = Annotated[int | str, WithJsonSchema(_INT_OR_STRING)]
Time = Annotated[str, Field(json_schema_extra={"format": "date-time"})]
LabelKey = Annotated[str, Field(min_length=1, max_length=317, pattern=LABEL_KEY_PATTERN)]
# Declaring any property under it would make the API server prune the others.
Opaque = Annotated[
    dict[str, Any], WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})
]


def stored_default(value: str | int) -> Any:
    """A default that the API server writes into the object. Other defaults stay out of the schema."""
    return Field(default=value, json_schema_extra={"x-stored-default": value})


class Model(BaseModel):
    """The base of every model: frozen, and spelled in camelCase on the wire."""

    model_config = ConfigDict(
        alias_generator=to_camel, populate_by_name=True, frozen=True, use_attribute_docstrings=True
    )

    def to_json(self) -> dict[str, Any]:
        """As the API spells it, without the fields that are at their defaults."""
        return self.model_dump(by_alias=True, exclude_defaults=True)
