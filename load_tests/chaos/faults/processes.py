"""Faults of the controller's own processes."""

import asyncio
import contextlib
import time
from functools import partial

import psutil

from load_tests.chaos.faults.strike import Fault, Strike
from load_tests.chaos.gateway import is_write, writer_of
from load_tests.chaos.jobs import Job, frozen
from load_tests.chaos.proxy import refuse
from load_tests.chaos.stage import Stage

QUIET_SECONDS = 0.25


async def kill_actor(part: str, stage: Stage, strike: Strike) -> None:
    process = await stage.process(part, strike.dice)
    with contextlib.suppress(psutil.NoSuchProcess):
        process.kill()


async def freeze(part: str, stage: Stage, strike: Strike) -> None:
    await _freeze(await stage.process(part), stage, strike)


async def freeze_shard(stage: Stage, strike: Strike) -> None:
    """It is stopped while it waits to repeat its writes, so that they are due the moment it wakes.

    Stopped at any instant, it could be between checking its Lease and sending, which no Lease can fence.
    """
    gateway, began = stage.gateway, time.monotonic()
    await stage.start_probe()
    writer = await stage.wait_for(
        "a write", lambda: next((who for who, at in gateway.last_write.items() if at > began), None)
    )
    process = await stage.process("shard", gateway.ledger.shard_of(writer))
    injection = gateway.inject(
        refuse(429, retry_after=1), when=lambda each: is_write(each) and writer_of(each) == writer, times=None
    )
    await stage.start_probe()
    await asyncio.sleep(QUIET_SECONDS)
    await stage.wait_for("a pause", lambda: time.monotonic() - gateway.last_write[writer] > QUIET_SECONDS)
    injection.undo()
    await _freeze(process, stage, strike)


async def _freeze(process: psutil.Process, stage: Stage, strike: Strike) -> None:
    """From too short to notice to longer than a Lease. It wakes to work that came too late to be its own."""
    with frozen(process):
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
    "freeze-shard": freeze_shard,
    "freeze-placement": partial(freeze, "placement"),
    "freeze-driver": partial(freeze, "driver"),
    "hand-over": hand_over,
}
END_A_JOB = ("kill-driver", "hand-over")
