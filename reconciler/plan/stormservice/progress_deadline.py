"""The clock of `progressDeadlineSeconds`. It lives in the status, so a restart does not reset it."""

import math

from reconciler.api.models.statuses import RolloutProgress, StormServiceStatus
from reconciler.plan.conditions import Type
from reconciler.plan.roleset.status_summary import seconds_between


def waited(clock: RolloutProgress, now: str) -> int:
    return clock.waited_seconds + seconds_between(clock.waiting_since, now)


def advance_deadline(
    before: StormServiceStatus,
    counts: StormServiceStatus,
    desired: int,
    kept: int,
    halted: bool,
    now: str,
    reach: float = math.inf,
) -> RolloutProgress | None:
    """The clock of a service that is not settled. None if the cause is no rollout.

    `kept` is how many of the `desired` RoleSets may stay on the current revision. `reach` is how many
    replicas scalers leave to those on the update revision.
    """
    clock = before.progress
    if clock is None and not _begins(before, counts, desired, kept):
        return None
    updated = sum(role.updated_replicas for role in counts.role_statuses)
    ready = sum(role.updated_ready_replicas for role in counts.role_statuses)
    spent, since = 0, now
    if clock and clock.revision == counts.update_revision:
        if updated <= clock.updated_replicas and ready <= clock.updated_ready_replicas:
            spent = waited(clock, now) if halted else clock.waited_seconds
            since = clock.waiting_since or now
        # A crash loop raises neither mark. After a scale-in the old ones could be out of reach.
        if before.observed_generation == counts.observed_generation:
            updated = max(updated, clock.updated_replicas)
            # A scaler's scale-in lowers only this mark, so unready pods that it adds again are no progress.
            if clock.updated_ready_replicas <= reach:
                ready = max(ready, clock.updated_ready_replicas)
    return RolloutProgress(
        revision=counts.update_revision,
        updated_replicas=updated,
        updated_ready_replicas=ready,
        waited_seconds=spent,
        waiting_since=None if halted else since,
    )


def _begins(before: StormServiceStatus, counts: StormServiceStatus, desired: int, kept: int) -> bool:
    """With a new revision, or with an edit that leaves RoleSets to update and is not just a scaling."""
    if before.update_revision != counts.update_revision:
        return True
    return (
        before.observed_generation != counts.observed_generation
        and before.current_revision != before.update_revision
        and before.current_replicas > kept
        and (before.replicas == desired or not before.holds(Type.READY))
    )
