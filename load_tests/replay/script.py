"""What happens to the fleet, step by step. A step ends only once the actors have done exactly its work."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import TypeVar

from load_tests.replay import manifests
from load_tests.replay.environment import PLACEMENT, Readings, ReplayEnvironment, ReplayFailed
from load_tests.replay.fleet import ReplayFleet, service_manifest, uncollected
from load_tests.replay.sizes import GROUP_PODS
from load_tests.replay.tape import Key, key_of
from reconciler.api import keys

T = TypeVar("T")

FLAPS_PER_SECOND = 500
DELETIONS_PER_SECOND = 20
SERVICES_PER_SECOND = 100
_STATUSES = {("PATCH", f"{plural}/status") for plural in ("stormservices", "rolesets", "podsets")}
_REPORTS = {*_STATUSES, ("POST", "events"), ("PATCH", "events"), ("POST", "pods (dry run)")}


class ReplayScript:
    """The steps of a replay. Each returns the actors' readings at its end."""

    def __init__(self, fleet: ReplayFleet, env: ReplayEnvironment) -> None:
        self._sizes, self._planned = fleet.sizes, fleet.planned
        self._env, self._tape, self._server = env, env.tape, env.server
        self._writes: Counter[tuple[str, str]] = Counter()
        # From each deletion to the create of its replacement.
        self.replacement_seconds: list[float] = []

    async def cold_start(self) -> Readings:
        readings = await self._env.settled(self._uncached)
        reconciles = _in_shards(readings, "reconciles_total")
        if reconciles["StormService"] < self._sizes.services or reconciles["RoleSet"] < self._sizes.rolesets:
            raise ReplayFailed(f"not every object was reconciled: {dict(reconciles)}")
        self._expect_writes({}, also=())
        return readings

    async def flap(self) -> Readings:
        pods = self._sample(self._sizes.flaps)
        unready: dict[Key, set[str]] = defaultdict(set)
        relabels = self._relabels(pods)
        for key in pods:
            unready[self._service_of(key)].add(self._tape.objects["pods"][key].labels[keys.ROLESET_NAME])
        for ready in (False, True):
            async for key in _paced(pods, FLAPS_PER_SECOND):
                self._tape.put("pods", manifests.running(self._tape.get("pods", key), ready))
            readings = await self._reported({key: 0 if ready else len(each) for key, each in unready.items()})
        self._expect_writes({}, _STATUSES, relabels)
        return readings

    async def replace(self) -> Readings:
        pods, created = self._sample(self._sizes.deletions), asyncio.Queue[float]()
        services, relabels = {self._service_of(key): 0 for key in pods}, self._relabels(pods)
        self._server.on_pod = lambda pod: created.put_nowait(time.monotonic())
        with uncollected():
            async for key in _paced(pods, DELETIONS_PER_SECOND):
                self._env.awaited = f"the replacement of pod {key[1]}"
                self._tape.remove("pods", key)
                deleted = time.monotonic()
                self.replacement_seconds.append(await created.get() - deleted)
        readings = await self._reported(services)
        self._expect_writes({("POST", "pods"): len(pods)}, _REPORTS, relabels)
        return readings

    async def burst(self) -> Readings:
        first, count, services = self._sizes.services, self._sizes.burst, {}
        async for number in _paced(range(first, first + count), SERVICES_PER_SECOND):
            body = self._tape.stamped(service_manifest(number, 1, GROUP_PODS))
            self._tape.put("stormservices", body)
            self._planned += "topologyPolicy" in body["spec"]["template"]["spec"]
            services[key_of(body)] = 0
        readings = await self._reported(services)
        made = {
            ("POST", plural): count for plural in ("rolesets", "podsets", "services", "controllerrevisions")
        }
        self._expect_writes(
            made | {("POST", "pods"): count * GROUP_PODS}, {*_REPORTS, ("PATCH", "stormservices")}
        )
        return readings

    def _sample(self, count: int) -> list[Key]:
        return self._tape.random.sample(list(self._tape.objects["pods"]), count)

    def _relabels(self, pods: Iterable[Key]) -> int:
        """The most patches that the scale label needs to leave these pods and return: two each way."""
        labels = [self._tape.get("pods", key)["metadata"]["labels"] for key in pods]
        groups = {each[keys.ROLESET_NAME] for each in labels if keys.SCALE_TARGET in each}
        return 4 * sum(each[keys.ROLESET_NAME] in groups for each in labels)

    def _service_of(self, pod: Key) -> Key:
        return pod[0], self._tape.objects["pods"][pod].labels[keys.SERVICE_NAME]

    async def _reported(self, unready: Mapping[Key, int]) -> Readings:
        """Once each of these services says that it has so many unready RoleSets."""

        def lacking(readings: Readings) -> str:
            for key, count in unready.items():
                service = self._tape.get("stormservices", key)
                if service.get("status", {}).get("readyReplicas", 0) != service["spec"]["replicas"] - count:
                    return f"the status of StormService {key[1]}"
            return "pods to start" if self._server.starting else self._uncached(readings)

        return await self._env.settled(lacking)

    def _uncached(self, readings: Readings) -> str:
        stored = {plural: len(entries) for plural, entries in self._tape.objects.items()}
        shards, placement = _in_shards(readings, "cached_objects"), readings[PLACEMENT]
        counts = {
            "pods in shards": (shards["Pod"], stored["pods"]),
            "PodSets in shards": (shards["PodSet"], stored["podsets"]),
            # Once for its own shard, and once for its service's.
            "RoleSets in shards": (shards["RoleSet"], 2 * stored["rolesets"]),
            "StormServices in shards": (shards["StormService"], stored["stormservices"]),
            "pods in placement": (placement.each("cached_objects")["Pod"], stored["pods"]),
            "nodes in placement": (placement.each("cached_objects")["Node"], stored["nodes"]),
            "planned groups": (placement.each("placement_groups")["Planned"], self._planned),
        }
        return next((f"{want} {what}, not {got}" for what, (got, want) in counts.items() if got != want), "")

    def _expect_writes(
        self, exactly: Mapping[tuple[str, str], int], also: Iterable[tuple[str, str]], relabels: int = 0
    ) -> None:
        """Of those since the last step. Up to `relabels` patches of pods are allowed besides."""
        writes = Counter(
            {call: n for call, n in self._server.calls.items() if call[0] not in ("GET", "LIST", "WATCH")}
        )
        new, self._writes = writes - self._writes, writes
        new -= Counter({("PATCH", "pods"): relabels})
        for call in sorted((new.keys() | exactly.keys()) - set(also)):
            if new[call] != exactly.get(call, 0):
                raise ReplayFailed(f"{new[call]} times {' '.join(call)}, not {exactly.get(call, 0)}")


def _in_shards(readings: Readings, metric: str) -> Counter[str]:
    total: Counter[str] = Counter()
    for name, reading in readings.items():
        if name != PLACEMENT:
            total.update(reading.each(metric))
    return total


async def _paced(items: Iterable[T], per_second: float) -> AsyncIterator[T]:
    for item in items:
        due = time.monotonic() + 1 / per_second
        yield item
        await asyncio.sleep(due - time.monotonic())
