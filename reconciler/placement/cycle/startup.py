"""The first seconds after a start, in which the engine has not heard from every group."""

import math

from reconciler.placement.groups.group import Group, Key
from reconciler.placement.groups.state import State

# In multiples of `recovery`: how long a replacement may take to be created and to ask.
_ROLLOUT_PATIENCE = 3


class Startup:
    """The wait of new groups for those that already have pods, and for the replacements of rollouts.

    What an earlier engine kept for a replacement looks free to this one.
    """

    def __init__(self, state: State) -> None:
        self._state, self._begun, self.ends = state, False, float("-inf")
        # The groups that had pinned pods at the first request and have not asked since.
        self.awaited: set[Key] = set()
        # Until when rollouts go first, if groups were waiting at the start. And the services of those.
        self._rollouts_end = -math.inf
        self._vacant: set[Key] = set()

    def begin(self, now: float) -> None:
        """Starts the wait. Only the first call counts."""
        if not self._begun:
            self._begun, self.ends = True, now + self._state.timing.recovery
            if self._state.waited_since or self._state.nominations:
                self._rollouts_end = now + _ROLLOUT_PATIENCE * self._state.timing.recovery
            self.awaited = {
                key
                for key, pods in self._state.members.items()
                if any(each.pod.pin and each.active for each in pods.values())
            }

    def heard_from(self, key: Key) -> bool:
        """Takes in a group's first request. True if it was the last that was awaited."""
        if len(self.awaited) == 1 and key in self.awaited:
            # A set keeps its memory until it is cleared.
            self.awaited.clear()
            return True
        self.awaited.discard(key)
        return False

    def heard_from_service(self, service: Key, vacant: bool, now: float) -> bool:
        """Takes in a service's request. True if groups have been waiting for its rollout, and need not."""
        if vacant and (not self._begun or now < self._rollouts_end):
            self._vacant.add(service)
        elif service in self._vacant:
            self._vacant.remove(service)
            return now < self._rollouts_end
        return False

    def holds_back(self, now: float) -> bool:
        """Whether some group, or a service that waiting groups compete with, may have yet to be heard."""
        return now < self.ends and (bool(self.awaited) or now < self._rollouts_end)

    def holds_until(self, group: Group, now: float) -> float | None:
        """Until when a group without pods waits, at the most. None if it need not."""
        if self.holds_back(now):
            return self.ends
        state, request = self._state, group.request
        if now >= self._rollouts_end or request.has_been_ready:
            return None
        for service in () if (request.namespace, request.service) in self._vacant else self._vacant:
            newest = next(reversed(state.services[service].names), "") if service in state.services else ""
            if not newest or state.priority(state.groups[service[0], newest]) >= state.priority(group):
                return self._rollouts_end
        return None
