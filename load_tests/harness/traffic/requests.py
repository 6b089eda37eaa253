"""Seeded requests, and whether each lived to its end. The caller gives every time."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from random import Random

from load_tests.harness.traffic.gateway import SimulatedGateway
from load_tests.harness.traffic.pods import ServingPod

SERVED, LOST, UNROUTED = "served", "lost", "unrouted"
# This share of requests runs for the longest time, as those do that reach their limit of tokens.
FULL_LENGTH = 0.2


@dataclass(frozen=True)
class _Request:
    ends: float
    replicas: frozenset[str]


@dataclass
class _Stream:
    """One service's requests."""

    random: Random
    next_arrival: float
    running: list[_Request]


class Traffic:
    """Requests that are routed by the gateway's watch, and lost by what a second watch shows.

    They need no timer: before either watch changes anything, all that came earlier is played.
    """

    def __init__(self, rate: float, longest: float, seed: int) -> None:
        self._rate, self._longest, self._seed = rate, longest, seed
        self._gateway = SimulatedGateway()
        self._streams: dict[str, _Stream] = {}
        self._outcomes: Counter[str] = Counter()
        # By UID, from the second watch.
        self._deleted: set[str] = set()
        self._restarts: dict[str, int] = {}

    def start(self, services: Iterable[str], now: float) -> None:
        for name in services:
            random = Random(f"{self._seed} {name}")
            self._streams[name] = _Stream(random, now + random.expovariate(self._rate), [])

    def gateway_sees(self, old: ServingPod | None, new: ServingPod | None, now: float) -> None:
        if pod := old or new:
            self._play(pod.service, now)
        self._gateway.see(old, new)

    def happened(self, old: ServingPod | None, new: ServingPod | None, now: float) -> None:
        """A pod stops serving when it is deleted, whatever its grace period, and when it gets a new image."""
        if old is None:
            return
        self._play(old.service, now)
        if new is None or new.terminating:
            self._deleted.add(old.uid)
        elif (new.restarts, new.image) != (old.restarts, old.image):
            self._restarts[old.uid] = new.restarts
        else:
            return
        if stream := self._streams.get(old.service):
            self._end(stream, LOST, [each for each in stream.running if old.replica not in each.replicas])

    def collect(self, now: float) -> Counter[str]:
        """How the requests ended that have done so since the last call."""
        for name in self._streams:
            self._play(name, now)
        outcomes, self._outcomes = self._outcomes, Counter()
        return outcomes

    def _play(self, service: str, now: float) -> None:
        if (stream := self._streams.get(service)) is None:
            return
        draw = stream.random.random
        while stream.next_arrival <= now:
            length = self._longest * min(draw() / (1 - FULL_LENGTH), 1)
            if not (pods := self._gateway.route(service, (draw(), draw(), draw()))):
                self._outcomes[UNROUTED] += 1
            elif any(map(self._has_stopped, pods)):
                self._outcomes[LOST] += 1
            else:
                replicas = frozenset(pod.replica for pod in pods)
                stream.running.append(_Request(stream.next_arrival + length, replicas))
            stream.next_arrival += stream.random.expovariate(self._rate)
        self._end(stream, SERVED, [each for each in stream.running if each.ends > now])

    def _has_stopped(self, seen: ServingPod) -> bool:
        """The gateway has yet to hear of it."""
        return seen.uid in self._deleted or self._restarts.get(seen.uid, 0) > seen.restarts

    def _end(self, stream: _Stream, outcome: str, others: list[_Request]) -> None:
        self._outcomes[outcome] += len(stream.running) - len(others)
        stream.running = others
