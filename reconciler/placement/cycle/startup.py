"""The first seconds after a start, in which the engine has not heard from every group."""

from reconciler.placement.groups.group import Key
from reconciler.placement.groups.state import State


class Startup:
    """The wait of new groups for those that already have pods, so that those are completed first."""

    def __init__(self, state: State) -> None:
        self._state, self._begun, self.ends = state, False, float("-inf")
        # The groups that had pinned pods at the first request and have not asked since.
        self.awaited: set[Key] = set()

    def begin(self, now: float) -> None:
        """Starts the wait. Only the first call counts."""
        if not self._begun:
            self._begun, self.ends = True, now + self._state.timing.recovery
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

    def holds_back(self, now: float) -> bool:
        return bool(self.awaited) and now < self.ends
