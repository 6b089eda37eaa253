"""A group's recent failures: the nodes that it avoids, and how long it waits before the next attempt."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from reconciler.api.backoff import backoff
from reconciler.placement.cluster.timeouts import Timing


class Failures(Struct, frozen=True, eq=False, gc=False):
    """A group's failed pods and stale pins. Those of pods that were created together count once."""

    count: int = 0
    latest: float = 0.0
    retry_at: float = 0.0
    # By node: until when it is ruled out.
    avoid: Mapping[str, float] = {}
    # Pods up to this arrival existed when the last failure was counted.
    counted: int = -1
    # How many of `count` were a node's fault. The others have a cause that the next attempt can see.
    faults: int = 0

    def after(self, arrival: int, node: str, arrivals: int, now: float, timing: Timing) -> "Failures":
        """With one more, by the pod of this `arrival`. `arrivals` is that of the newest pod of all."""
        avoid = {**self.avoid, node: now + timing.avoid} if node else self.avoid
        if arrival <= self.counted:
            return replace(self, latest=now, avoid=avoid)
        pause = backoff(timing.backoff, timing.max_backoff, self.count - 1)
        return Failures(
            self.count + 1, now, now + pause if self.count else 0.0, avoid, arrivals, self.faults + bool(node)
        )


NO_FAILURES = Failures()
