"""Adding up a replay: GPU-hours, waits and disruptions, by service and over time."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from stormray.simulate.demand.outcome import Interval, Outcome, ServiceWaits, SizeWaits

# A group that is placed sooner than this has not waited.
_WAIT_SECONDS = 60.0
_MOST_INTERVALS = 1500


@dataclass(eq=False)
class Account:
    """One service's figures."""

    namespace: str
    name: str
    # Of one group.
    gpus: int
    # At present: the groups that it wants, and those of them that have no place.
    wanted: int = 0
    waiting: int = 0
    starts: int = 0
    moves: int = 0
    abandoned_moves: int = 0
    preemptions: int = 0
    # In GPU-seconds.
    wanted_time: float = 0.0
    waiting_time: float = 0.0
    avoidable_time: float = 0.0
    waits: list[float] = field(default_factory=list)

    def waited(self, seconds: float) -> None:
        if seconds >= _WAIT_SECONDS:
            self.waits.append(seconds)


class Ledger:
    """Integrates the accounts over a history that runs from 0 to `end`. `origin` is what its file calls 0."""

    def __init__(self, accounts: Sequence[Account], origin: float, end: float, step: float) -> None:
        self._accounts, self._end, self._now = accounts, end, 0.0
        self._width = step * math.ceil(end / step / _MOST_INTERVALS)
        count = math.ceil(end / self._width - 1e-9)
        self._intervals = [Interval(origin + number * self._width) for number in range(count)]
        self._at = self._moves = self._preemptions = 0

    def advance(self, until: float, fleet: int, allocated: int) -> None:
        """Takes in what has just happened, and that nothing more does until then."""
        wanted = sum([each.wanted * each.gpus for each in self._accounts])
        seconds, fits, waiting, moves, preemptions = until - self._now, wanted <= fleet, 0, 0, 0
        for each in self._accounts:
            each.wanted_time += each.wanted * each.gpus * seconds
            moves, preemptions = moves + each.moves, preemptions + each.preemptions
            if gpus := each.waiting * each.gpus:
                waiting += gpus
                each.waiting_time += gpus * seconds
                each.avoidable_time += gpus * seconds * fits
        self._intervals[self._at].moves += moves - self._moves
        self._intervals[self._at].preemptions += preemptions - self._preemptions
        self._moves, self._preemptions = moves, preemptions
        while self._now < until:
            last = self._at == len(self._intervals) - 1
            interval, ends = self._intervals[self._at], self._end if last else (self._at + 1) * self._width
            share = (min(until, ends) - self._now) / (ends - self._at * self._width)
            interval.fleet_gpus += fleet * share
            interval.wanted_gpus += wanted * share
            interval.allocated_gpus += allocated * share
            interval.waiting_gpus += waiting * share
            interval.avoidable_gpus += waiting * share * fits
            self._now = min(until, ends)
            self._at += self._now == ends and not last

    def outcome(self, fleet: int, preempted_pods: int, notes: list[str]) -> Outcome:
        by_size = defaultdict(list)
        for each in self._accounts:
            by_size[each.gpus].append(each)
        for interval in self._intervals:
            for name in (name for name in interval.__struct_fields__ if name.endswith("_gpus")):
                setattr(interval, name, round(getattr(interval, name), 1))
        return Outcome(
            **_totals(self._accounts),
            seconds=self._end,
            fleet_gpus=fleet,
            abandoned_moves=sum(each.abandoned_moves for each in self._accounts),
            preempted_pods=preempted_pods,
            sizes=[SizeWaits(gpus=gpus, **_totals(by_size[gpus])) for gpus in sorted(by_size)],
            services=[
                ServiceWaits(namespace=each.namespace, name=each.name, gpus=each.gpus, **_totals([each]))
                for each in self._accounts
            ],
            allocation=self._intervals,
            notes=notes,
        )


def _totals(accounts: Sequence[Account]) -> dict[str, Any]:
    waits = [seconds for each in accounts for seconds in each.waits]
    return {
        "starts": sum(each.starts for each in accounts),
        "waits": len(waits),
        "mean_wait_seconds": round(sum(waits) / max(len(waits), 1), 1),
        "longest_wait_seconds": round(max(waits, default=0.0), 1),
        "wanted_gpu_hours": round(sum(each.wanted_time for each in accounts) / 3600, 2),
        "waiting_gpu_hours": round(sum(each.waiting_time for each in accounts) / 3600, 2),
        "avoidable_gpu_hours": round(sum(each.avoidable_time for each in accounts) / 3600, 2),
        "moves": sum(each.moves for each in accounts),
        "preemptions": sum(each.preemptions for each in accounts),
    }
