"""Slowing down the creation of pods that keep failing, or that the API server keeps refusing."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from reconciler.api import keys
from reconciler.api.backoff import backoff
from reconciler.api.views import PodView, View
from reconciler.plan.podset import failed_pods
from reconciler.plan.roleset.new_replicas import Missing, NewReplica

FIRST_SECONDS = 0.25
LONGEST_SECONDS = 30.0
FORGET_SECONDS = 120.0
# The first and the longest time between two refusals that dry runs end.
_DOUBT_SECONDS = 1800.0, 86400.0


@dataclass
class Backoff:
    """The run of failures of one role or PodSet, and how long its next create must wait."""

    failures: int = 0
    failed_at: float = float("-inf")
    # Why the last create was refused, until one succeeds.
    refusal: str = ""
    # The UIDs of the failed pods that have been counted.
    counted: frozenset[str] = frozenset()
    clock: Callable[[], float] = time.monotonic

    def observe(self, failed: Iterable[View]) -> None:
        """Counts one failure if any of the pods is new. A failed pod that lingers fails only once."""
        before, self.counted = self.counted, frozenset(pod.uid for pod in failed)
        if not self.counted <= before:
            self.fail()

    def fail(self, refusal: str = "") -> None:
        now = self.clock()
        self.failures = 1 if now - self.failed_at > FORGET_SECONDS else self.failures + 1
        self.failed_at, self.refusal = now, refusal

    @property
    def remaining(self) -> float:
        """The seconds until the next create. A first failure is retried at once."""
        pause = backoff(FIRST_SECONDS, LONGEST_SECONDS, self.failures - 2) if self.failures > 1 else 0
        return max(self.failed_at + pause - self.clock(), 0.0)


class RoleBackoffs:
    """The back-offs of one RoleSet's roles."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.by_role = defaultdict[str, Backoff](lambda: Backoff(clock=clock))
        # How often dry runs have ended its refusals, and when they next may.
        self._ended, self._may_end_at = 0, float("-inf")

    def observe(self, pods: Sequence[PodView]) -> None:
        """Counts the pods that have newly failed."""
        failed = defaultdict(list)
        for pod in failed_pods(pods):
            failed[pod.labels.get(keys.ROLE_NAME, "")].append(pod)
        for role, own in failed.items():
            self.by_role[role].observe(own)

    def accepted(self, times: Mapping[str, float]) -> None:
        """Ends the refusals once each such role has passed a later dry run, at these `times`.

        Other groups' pods may then be deleted for this one. A dry run can pass where creates keep failing,
        so each time it takes longer before the next is believed.
        """
        refused = {role: self.by_role[role] for role in times if self.by_role[role].refusal}
        # Until the longest pause is over, a create will tell anyway.
        if refused and all(
            times[role] > max(each.failed_at + LONGEST_SECONDS, self._may_end_at)
            for role, each in refused.items()
        ):
            self._may_end_at = max(times.values()) + backoff(*_DOUBT_SECONDS, self._ended)
            self._ended += 1
            for each in refused.values():
                each.refusal = ""

    def due(self, missing: Missing, whole: bool) -> tuple[Missing, float]:
        """The replicas of roles that are not backing off, and the seconds until the next pause ends, or 0.

        With `whole`, one role's pause holds all, so that no partial group takes capacity.
        """
        roles = {replica.role.name for replica in missing.named}
        if not (pauses := {role: pause for role in roles if (pause := self.by_role[role].remaining)}):
            return missing, 0
        named = [] if whole else [replica for replica in missing.named if replica.role.name not in pauses]
        return Missing(named, more=missing.more and bool(named)), min(pauses.values())

    def refusal(self, wanted: Sequence[NewReplica]) -> str:
        """Why a role that still lacks replicas did not get them."""
        roles = dict.fromkeys(replica.role.name for replica in wanted)
        return next((f"role {role}: {why}" for role in roles if (why := self.by_role[role].refusal)), "")

    def backing_off(self, wanted: Sequence[NewReplica]) -> str:
        """Why the pods that it lacks are not being created, for placement. Empty if they are."""
        for role in dict.fromkeys(replica.role.name for replica in wanted):
            if self.by_role[role].refusal:
                return f"backs off, because the API server refuses the pods of role {role}"
            if self.by_role[role].remaining:
                return f"backs off, because pods of role {role} keep failing"
        return ""
