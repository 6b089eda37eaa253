"""Faults of the controller's own processes."""

import asyncio
import contextlib
from functools import partial

import psutil
from aiohttp import web

from load_tests.chaos.faults.strike import Fault, Strike
from load_tests.chaos.gateway import is_write, writer_of
from load_tests.chaos.jobs import Job, frozen
from load_tests.chaos.proxy import Exchange, refuse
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


async def freeze_shard(stage: Stage, strike: Strike) -> None:
    """It is stopped while it waits to repeat a write, so that the write is due the moment it wakes."""
    gateway = stage.gateway
    shards: list[str] = []

    async def put_off(exchange: Exchange) -> web.StreamResponse:
        shards.append(gateway.ledger.shard_of(writer_of(exchange)))
        return await refuse(429, retry_after=1)(exchange)

    gateway.inject(put_off, "patch", when=is_write)
    await stage.start_probe()
    await stage.wait_for("a write", lambda: shards)
    await asyncio.sleep(0.2)
    await freeze(shards[0], stage, strike)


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
