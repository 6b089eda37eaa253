"""Faults of the controller's own processes."""

import asyncio
import contextlib
from functools import partial

import psutil

from load_tests.chaos.faults.strike import Fault, Strike
from load_tests.chaos.jobs import Job, frozen
from load_tests.chaos.stage import Stage


async def kill_actor(part: str, stage: Stage, strike: Strike) -> None:
    process = await stage.process(part, strike.dice)
    with contextlib.suppress(psutil.NoSuchProcess):
        process.kill()


async def freeze(part: str, stage: Stage, strike: Strike) -> None:
    """From too short to notice to longer than a Lease. It wakes to work that came too late to be its own."""
    with frozen(await stage.process(part, strike.dice)):
        await asyncio.sleep(strike.between(0.4, 1.5) * stage.pace.lease)
        await stage.start_probe()
        await asyncio.sleep(0.1 * stage.pace.lease)


async def kill_driver(stage: Stage, _: Strike) -> None:
    driver = (await _retire_leader(stage)).process("driver")
    if driver:
        driver.kill()


async def hand_over(stage: Stage, _: Strike) -> None:
    """The leader is told to stop, and the standby, with another shard count, takes over."""
    driver = (await _retire_leader(stage)).process("driver")
    if driver:
        driver.terminate()


async def _retire_leader(stage: Stage) -> Job:
    job = await stage.wait_for("a leading job", lambda: stage.jobs.leader)
    stage.jobs.kept.remove(job)
    return job


FAULTS: dict[str, Fault] = {
    "kill-shard": partial(kill_actor, "shard"),
    "kill-placement": partial(kill_actor, "placement"),
    "kill-driver": kill_driver,
    "freeze-shard": partial(freeze, "shard"),
    "freeze-placement": partial(freeze, "placement"),
    "freeze-driver": partial(freeze, "driver"),
    "hand-over": hand_over,
}
# Their rounds begin with a standby up.
NEED_STANDBY = ("kill-driver", "freeze-driver", "hand-over")
