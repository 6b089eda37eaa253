"""One seed's run, on a cluster and jobs of its own."""

import asyncio
import contextlib
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import aiohttp

from load_tests.chaos import outcome
from load_tests.chaos.faults import FAULTS
from load_tests.chaos.faults.pods import flap
from load_tests.chaos.faults.processes import END_A_JOB
from load_tests.chaos.faults.strike import Strike
from load_tests.chaos.jobs import MOST_SHARDS
from load_tests.chaos.observer import Observer, Violation
from load_tests.chaos.schedule import ONSET_SECONDS, STALL_SECONDS, Round
from load_tests.chaos.stage import Pace, Stage, Violated, staged
from load_tests.chaos.workload import Edit, Service


@dataclass
class Result:
    seed: int
    # The kind of each fault that was survived, and the seconds of its recovery.
    recoveries: list[tuple[str, float]] = field(default_factory=list)
    violations: list[Violation] = field(default_factory=list)
    changes: int = 0
    writes: int = 0
    # Each job's log, and the objects as they were at the end, by file name.
    evidence: dict[str, str] = field(default_factory=dict)


async def run_trial(seed: int, rounds: Sequence[Round], pace: Pace, say: Callable[[str], None]) -> Result:
    """Ends at the first violation."""
    observer, result = Observer(), Result(seed)
    try:
        async with staged(observer, pace, shards=seed % MOST_SHARDS + 1) as stage:
            try:
                await _play(stage, rounds, result, say)
            finally:
                result.writes = stage.gateway.writes
                result.evidence = {f"{job.name}.log": job.log for job in stage.jobs.all}
                things = stage.world.by_key.values()
                result.evidence["objects.jsonl"] = "".join(json.dumps(each.body) + "\n" for each in things)
    except ExceptionGroup as errors:
        error: Exception | None = errors.split(Violated)[1]
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if error:
            raise error from errors
    result.violations, result.changes = list(dict.fromkeys(observer.violations)), observer.changes
    return result


async def _play(stage: Stage, rounds: Sequence[Round], result: Result, say: Callable[[str], None]) -> None:
    await stage.add_job()
    for number, this in enumerate(rounds):
        say(f"round {number}: {this}")
        # Starting a job is dear, so there is a standby only while a leader has yet to be ended.
        if len(stage.jobs.kept) < 2 and _has(rounds[number:], *END_A_JOB):
            await stage.add_job()
        if _has([this], "freeze-driver", *END_A_JOB):
            await stage.until(lambda: _unready_jobs(stage))
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_edit(stage, this, result.seed + number))
            for strike in this.strikes:
                tasks.create_task(_strike(stage, strike, result))
        await _settle(stage)
    await stage.until(lambda: _leftovers(stage))


def _has(rounds: Sequence[Round], *kinds: str) -> bool:
    return any(strike.kind in kinds for each in rounds for strike in each.strikes)


async def _edit(stage: Stage, this: Round, dice: int) -> None:
    for edit in this.edits:
        await stage.edit(edit)
    await asyncio.sleep(ONSET_SECONDS)
    for edit in this.late_edits:
        await stage.edit(edit)
    if this.mends:
        await flap(stage, [each.service.name for each in this.mends], dice, STALL_SECONDS)
    for edit in this.mends:
        await stage.edit(edit)


async def _strike(stage: Stage, strike: Strike, result: Result) -> None:
    await asyncio.sleep(strike.delay)
    seconds = await FAULTS[strike.kind](stage, strike)
    if seconds is None:
        ended = time.monotonic()
        await stage.converged(await stage.start_probe())
        seconds = time.monotonic() - ended
    result.recoveries.append((strike.kind, seconds))


async def _settle(stage: Stage) -> None:
    for name in [name for name in stage.wanted if name.startswith("probe-")]:
        await stage.edit(Edit("delete", Service(name)))
    await stage.until(lambda: [*outcome.unconverged(stage.world, stage.wanted), *outcome.stuck(stage.world)])
    stage.world.calm()


async def _unready_jobs(stage: Stage) -> list[Violation]:
    unready = [job for job in stage.jobs.kept if not await job.is_ready()]
    return [Violation("convergence", f"{job.name} is not ready") for job in unready]


async def _leftovers(stage: Stage) -> list[Violation]:
    world, metrics = stage.world, ""
    if (leader := stage.jobs.leader) and await leader.is_ready():
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            _, metrics = await leader.get("/metrics")
    return [
        *outcome.unconverged(world, stage.wanted),
        *outcome.stuck(world),
        *outcome.orphans(world, stage.wanted),
        *outcome.leaks(metrics),
    ]
