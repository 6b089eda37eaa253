"""Gang scheduling strategies. Their fields are copied to a PodGroup."""

from typing import Annotated

from pydantic import ConfigDict, Field

from reconciler.api.models.fields import Int32, Model, Opaque, Quantity


class GodelStrategy(Model):
    """The fields of a PodGroup for the Gödel scheduler."""

    min_member: Int32 | None = None
    """How many pods must fit before any starts."""
    priority_class_name: str | None = None
    """The PodGroup's priority class."""
    schedule_timeout_seconds: Int32 | None = None
    """How long the scheduler waits for the whole group."""
    application: str | None = None
    """The application that the PodGroup belongs to."""
    affinity: Opaque | None = None
    """Gödel's podGroupAffinity and podGroupAntiAffinity."""


class CoschedulingStrategy(Model):
    """The fields of a PodGroup for the coscheduling plugin."""

    min_member: Annotated[Int32, Field(ge=1)] | None = None
    """How many pods must fit before any starts."""
    min_resources: dict[str, Quantity] | None = None
    """The resources that must be free before any pod starts."""
    schedule_timeout_seconds: Int32 | None = None
    """How long the scheduler waits for the whole group."""


class VolcanoStrategy(Model):
    """The fields of a PodGroup for Volcano."""

    min_member: Int32 | None = None
    """How many pods must fit before any starts."""
    min_task_member: dict[str, Int32] | None = None
    """How many pods of each role must fit before any starts."""
    queue: str | None = None
    """The Volcano queue that the PodGroup joins."""
    priority_class_name: str | None = None
    """The PodGroup's priority class."""
    min_resources: dict[str, Quantity] | None = None
    """The resources that must be free before any pod starts."""


class SchedulingStrategy(Model):
    """A choice of at most one gang scheduler."""

    model_config = ConfigDict(json_schema_extra={"maxProperties": 1})

    godel_scheduling_strategy: GodelStrategy | None = None
    """A PodGroup for the Gödel scheduler."""
    coscheduling_scheduling_strategy: CoschedulingStrategy | None = None
    """A PodGroup for the coscheduling plugin."""
    volcano_scheduling_strategy: VolcanoStrategy | None = None
    """A PodGroup for Volcano."""
