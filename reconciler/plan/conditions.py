"""The types and reasons of all conditions, and timestamps that move only when a condition changes."""

from collections.abc import Iterable
from functools import lru_cache

from reconciler.api.models.statuses import Condition, Status

MESSAGE_LIMIT = 1024


class Type:
    """The types of condition. Clusters store them and users wait on them, so none may change."""

    CONTESTED = "Contested"
    DEGRADED = "Degraded"
    DISRUPTION_ALLOWED = "DisruptionAllowed"
    FROZEN = "Frozen"
    PARTITIONED = "Partitioned"
    PLACED = "Placed"
    PROGRESSING = "Progressing"
    READY = "Ready"
    REBALANCING = "Rebalancing"
    RECONCILED = "Reconciled"
    REPLICA_FAILURE = "ReplicaFailure"
    SERVED = "Served"
    SPEC_WARNING = "SpecWarning"
    STRANDED = "Stranded"
    WAITING = "Waiting"


class Reason:
    """The reasons that conditions give. Those of Placed are `reconciler.api.pins.PlacedReason`.

    The three that are written as phrases are AIBrix's.
    """

    AWAITING_LOST_NODES = "AwaitingLostNodes"
    BUDGET_SPENT = "BudgetSpent"
    CANNOT_GROW = "CannotGrow"
    EVERY_ROLE_STARTED = "EveryRoleStarted"
    CONTROL_PLANE_SUSPECTED = "ControlPlaneSuspected"
    COOLING_DOWN = "CoolingDown"
    DEADLINE_EXCEEDED = "ProgressDeadlineExceeded"
    FAILURE = "Failure"
    FROZEN = "Frozen"
    HALTED = "Halted"
    IDLE = "Idle"
    IMMOVABLE = "Immovable"
    MOVING = "Moving"
    NO_CAPACITY = "NoCapacity"
    OVERLAP = "Overlap"
    PARTITIONED = "Partitioned"
    PROCESSING = "Processing"
    READINESS_LOST = "ReadinessLost"
    READY = "Ready"
    RECONCILE_ERROR = "ReconcileError"
    REPLICAS_NOT_SET = "ReplicasNotSet"
    RESIZING = "Resizing"
    RIVAL_CONTROLLER = "RivalController"
    ROLESET_ERROR = "reconcile roleset error"
    ROLESET_NOT_READY = "roleset is not ready"
    ROLESET_READY = "roleset is ready"
    STARTED = "Started"
    STARTING = "Starting"
    STARTS_AFTER = "StartsAfter"
    WITHIN_BUDGET = "WithinBudget"


@lru_cache(maxsize=256)
def condition(kind: str, holds: bool, reason: str, message: str = "") -> Condition:
    short = message if len(message) <= MESSAGE_LIMIT else message[: MESSAGE_LIMIT - 3] + "..."
    return Condition(type=kind, status=str(holds), reason=reason, message=short)


def with_timestamps(conditions: Iterable[Condition | None], before: Status, now: str) -> list[Condition]:
    """The conditions with their times. One that says what it said in `before` keeps its old ones."""
    result = []
    for new in filter(None, conditions):
        old = before.condition(new.type)
        if old and (old.status, old.reason, old.message) == (new.status, new.reason, new.message):
            result.append(old)
        else:
            since = old.last_transition_time if old and old.status == new.status else None
            times = {"last_transition_time": since or now, "last_update_time": now}
            result.append(new.model_copy(update=times))
    return result
