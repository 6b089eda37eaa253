"""Faults of the controller's own processes."""

import asyncio
import contextlib
import time
from functools import partial

import psutil

from load_tests.chaos.environment import ChaosEnvironment
from load_tests.chaos.faults.scheduled import FaultAction, ScheduledFault
from load_tests.chaos.gateway import is_write, writer_of
from load_tests.chaos.jobs import ControllerJob, frozen
from load_tests.chaos.proxy import refuse

QUIET_SECONDS = 0.25


async def kill_actor(part: str, env: ChaosEnvironment, scheduled: ScheduledFault) -> None:
    process = await env.process(part, scheduled.seed)
    with contextlib.suppress(psutil.NoSuchProcess):
        process.kill()


async def freeze(part: str, env: ChaosEnvironment, scheduled: ScheduledFault) -> None:
    await _freeze(await env.process(part), env, scheduled)


async def freeze_shard(env: ChaosEnvironment, scheduled: ScheduledFault) -> None:
    """It is stopped while it waits to repeat its writes, so that they are due the moment it wakes.

    Stopped at any instant, it could be between checking its Lease and sending, which no Lease can fence.
    """
    gateway, began = env.gateway, time.monotonic()
    await env.start_probe()
    writer = await env.wait_for(
        "a write", lambda: next((who for who, at in gateway.last_write.items() if at > began), None)
    )
    process = await env.process("shard", gateway.leases.shard_of(writer))
    injection = gateway.inject(
        refuse(429, retry_after=1), when=lambda each: is_write(each) and writer_of(each) == writer, times=None
    )
    await env.start_probe()
    await asyncio.sleep(QUIET_SECONDS)
    await env.wait_for("a pause", lambda: time.monotonic() - gateway.last_write[writer] > QUIET_SECONDS)
    injection.undo()
    await _freeze(process, env, scheduled)


async def _freeze(process: psutil.Process, env: ChaosEnvironment, scheduled: ScheduledFault) -> None:
    """From too short to notice to longer than a Lease. It wakes to work that came too late to be its own."""
    with frozen(process):
        await asyncio.sleep(scheduled.between(0.4, 1.5) * env.timing.lease)
        await env.start_probe()
        await asyncio.sleep(0.1 * env.timing.lease)


async def kill_driver(env: ChaosEnvironment, _: ScheduledFault | None = None) -> None:
    driver = (await _retire_leader(env)).process("driver")
    if driver:
        driver.kill()


async def hand_over(env: ChaosEnvironment, _: ScheduledFault) -> None:
    """The leader is told to stop, and the standby, with another shard count, takes over."""
    driver = (await _retire_leader(env)).process("driver")
    if driver:
        driver.terminate()


async def _retire_leader(env: ChaosEnvironment) -> ControllerJob:
    job = await env.wait_for("a leading job", lambda: env.jobs.leader)
    env.jobs.kept.remove(job)
    return job


FAULTS: dict[str, FaultAction] = {
    "kill-shard": partial(kill_actor, "shard"),
    "kill-placement": partial(kill_actor, "placement"),
    "kill-driver": kill_driver,
    "freeze-shard": freeze_shard,
    "freeze-placement": partial(freeze, "placement"),
    "freeze-driver": partial(freeze, "driver"),
    "hand-over": hand_over,
}
END_A_JOB = ("kill-driver", "hand-over")
