"""How far kube-scheduler has got in its queue."""

from collections import deque


class SchedulerProgress:
    """The latest pod, in order of arrival, that kube-scheduler has bound.

    It binds several pods at once, so behind a long queue each is briefly overtaken just before its turn. A
    binding therefore counts only once it is `lasting` seconds old.
    """

    def __init__(self, lasting: float) -> None:
        self._lasting = lasting
        # When the latest arrival to have been bound rose, and to what, at most once a second.
        self._recent: deque[tuple[float, int]] = deque()
        self._latest = self._settled = 0

    def bound(self, arrival: int, now: float) -> None:
        if arrival > self._latest:
            self._latest = arrival
            if self._recent and now < self._recent[-1][0] + 1:
                self._recent[-1] = self._recent[-1][0], arrival
            else:
                self._settle(now)
                self._recent.append((now, arrival))

    def has_passed(self, arrival: int, now: float) -> bool:
        self._settle(now)
        return self._settled > arrival

    def _settle(self, now: float) -> None:
        while self._recent and now >= self._recent[0][0] + self._lasting:
            self._settled = self._recent.popleft()[1]
