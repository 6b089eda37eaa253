"""What the actors report of themselves, against a real API server that misbehaves."""

import asyncio
import time

from load_tests.chaos.proxy import FaultProxy, expire, refuse
from reconciler.runtime.config import Config
from reconciler.runtime.metrics.instruments import TimeBudgetCache
from reconciler.runtime.metrics.process import PULSE_SECONDS, ProcessMetrics
from reconciler.runtime.placement.service import PlacementService
from reconciler.runtime.shard.shard import Shard
from tests.monitoring.tools import values
from tests.restarts.conftest import controller
from tests.support.fixtures import fleet, space
from tests.support.manifests import BY_RACK, service
from tests.support.waiting import eventually

__all__ = ["controller", "fleet", "space"]

_OF_THE_PROCESS = ("stormray_actor_cpu_seconds", "stormray_actor_memory_bytes")


def families(parts):
    return [family for part in parts for family in part.report().families]


def series(parts, *kinds):
    return {
        (sample.name, *sorted(sample.labels.items())): sample.value
        for family in families(parts)
        if family.name not in _OF_THE_PROCESS and (not kinds or family.type in kinds)
        for sample in family.samples
    }


async def test_series_start_at_zero_and_counters_outlast_a_term(space, fleet, controller):
    placement = PlacementService(Config())
    unstarted = series([placement, Shard(Config(), 0, placement)])
    assert set(unstarted.values()) == {0}

    async with FaultProxy(space.sandbox) as proxy, controller(1, proxy.access, lease_seconds=3) as parts:
        await space.run(service(topologyPolicy=BY_RACK))
        await eventually(lambda: values(families(parts), "group_time_to_ready_seconds_count"))
        for resource in ("nodes", "stormservices"):
            proxy.inject(expire, "watch", resource)
            proxy.cut_watches(resource)
        await eventually(
            lambda: values(families(parts), "relists_total", "actor").keys() == {"placement", "shard-0"}
        )
        # A report may reuse the metrics by zone from before the nodes were listed.
        await eventually(lambda: values(families(parts), "placement_zone_gpus"))
        before = series(parts, "counter", "histogram")
        assert {name for name, *_ in series(parts).keys() - unstarted.keys()} == {
            f"stormray_placement_{by}_{each}gpus"
            for by in ("zone", "pool")
            for each in ("", "free_", "fragmented_", "unavailable_")
        }

        outage = proxy.inject(refuse(503), resource="leases", times=None)
        await eventually(lambda: not any(part.report().ready for part in parts))
        await eventually(lambda: values(families(parts), "groups") == 0)
        outage.undo()
        await eventually(lambda: all(part.report().ready for part in parts))

        after = series(parts, "counter", "histogram")
        assert [key for key, value in before.items() if after[key] < value] == []
        await eventually(lambda: values(families(parts), "groups", "state") == {"Ready": 1})
        assert values(families(parts), "group_time_to_ready_seconds_count") == 1


async def test_a_failing_watch_falls_silent_and_an_idle_one_does_not(sandbox, controller):
    async with FaultProxy(sandbox) as proxy, controller(1, proxy.access, watch_seconds=1) as (_, shard):
        fault = proxy.inject(refuse(500), "watch", "podsets", times=None)

        def silent():
            found = values(shard.report().families, "watch_silence_seconds", "kind")
            return {kind for kind, seconds in found.items() if seconds > 2}

        await eventually(lambda: silent() == {"PodSet"})
        assert values(shard.report().families, "api_requests_total", "verb code")["WATCH 500"]
        fault.undo()
        await eventually(lambda: not silent())


async def test_a_blocked_event_loop_shows_as_lag():
    process = ProcessMetrics("shard-0")
    async with process.measuring():
        await asyncio.sleep(0)
        time.sleep(PULSE_SECONDS + 0.1)
        assert await eventually(lambda: values(process.families(), "event_loop_lag_seconds_sum")) >= 0.1


def test_a_costly_answer_is_reused():
    def costly():
        until = time.thread_time() + 0.08
        while time.thread_time() < until:
            pass
        return object()

    cached = TimeBudgetCache(costly)
    assert cached() is cached()
