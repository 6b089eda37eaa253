"""One seed's run, on a cluster and jobs of its own."""

import asyncio
import contextlib
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import aiohttp

from load_tests.chaos.checks import outcome
from load_tests.chaos.checks.observer import Observer, Violation
from load_tests.chaos.environment import ChaosEnvironment, ChaosTiming, Violated, chaos_environment
from load_tests.chaos.faults import FAULTS
from load_tests.chaos.faults.pods import flap
from load_tests.chaos.faults.processes import END_A_JOB
from load_tests.chaos.faults.scheduled import ScheduledFault
from load_tests.chaos.jobs import MOST_SHARDS
from load_tests.chaos.room.play import RoomResult, add_pool, play_room
from load_tests.chaos.room.schedule import RoomRound
from load_tests.chaos.schedule import ONSET_SECONDS, STALL_SECONDS, Round
from load_tests.chaos.workload import ChaosService, Edit


@dataclass
class SeedResult:
    """What one seed's run found."""

    seed: int
    # The kind of each fault that was survived, and the seconds of its recovery.
    recoveries: list[tuple[str, float]] = field(default_factory=list)
    violations: list[Violation] = field(default_factory=list)
    room: list[RoomResult] = field(default_factory=list)
    # How often a process stopped working for want of a renewal: through a fault, or on a busy machine.
    lapses: int = 0
    # Ready pods that went after a whole drain.
    drains: int = 0
    changes: int = 0
    writes: int = 0
    # Each job's log, and the objects as they were at the end, by file name.
    evidence: dict[str, str] = field(default_factory=dict)


async def run_trial(
    seed: int,
    rounds: Sequence[Round],
    timing: ChaosTiming,
    say: Callable[[str], None],
    room: Sequence[RoomRound] = (),
) -> SeedResult:
    """Ends at the first violation. The rounds of making `room` come last."""
    observer, result = Observer(), SeedResult(seed)
    try:
        async with chaos_environment(observer, timing, shards=seed % MOST_SHARDS + 1) as env:
            try:
                await env.add_job()
                await _play(env, rounds, result, say)
                await _make_room(env, room, result, say)
                await env.until(lambda: _leftovers(env))
            finally:
                result.writes, result.lapses = env.gateway.writes, sum(job.lapses for job in env.jobs.all)
                result.evidence = {f"{job.name}.log": job.log for job in env.jobs.all}
                items = env.cluster.by_key.values()
                result.evidence["objects.jsonl"] = "".join(json.dumps(each.body) + "\n" for each in items)
    except ExceptionGroup as errors:
        error: Exception | None = errors.split(Violated)[1]
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if error:
            raise error from errors
    result.violations, result.changes = list(dict.fromkeys(observer.violations)), observer.changes
    result.drains = observer.drains.completed
    return result


async def _play(
    env: ChaosEnvironment, rounds: Sequence[Round], result: SeedResult, say: Callable[[str], None]
) -> None:
    for number, this in enumerate(rounds):
        say(f"round {number}: {this}")
        # Starting a job is dear, so there is a standby only while a leader has yet to be ended.
        if len(env.jobs.kept) < 2 and _has(rounds[number:], *END_A_JOB):
            await env.add_job()
        if _has([this], "freeze-driver", *END_A_JOB):
            await env.until(lambda: _unready_jobs(env))
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_edit(env, this, result.seed + number))
            for scheduled in this.faults:
                tasks.create_task(_inject(env, scheduled, result))
        await _settle(env)


async def _make_room(
    env: ChaosEnvironment, rounds: Sequence[RoomRound], result: SeedResult, say: Callable[[str], None]
) -> None:
    if rounds:
        await add_pool(env)
    for number, this in enumerate(rounds):
        say(f"room {number}: {this}")
        if this.target == "job" and len(env.jobs.kept) < 2:
            await env.wait_for("a leading job", lambda: env.jobs.leader)
            await env.add_job()
        await env.until(lambda: _unready_jobs(env))
        result.room.append(await play_room(env, this))
        await _settle(env)
        env.observer.room.forget_nominations()


def _has(rounds: Sequence[Round], *kinds: str) -> bool:
    return any(scheduled.kind in kinds for each in rounds for scheduled in each.faults)


async def _edit(env: ChaosEnvironment, this: Round, seed: int) -> None:
    for edit in this.edits:
        await env.edit(edit)
    await asyncio.sleep(ONSET_SECONDS)
    for edit in this.late_edits:
        await env.edit(edit)
    if this.fixes:
        await flap(env, [each.service.name for each in this.fixes], seed, STALL_SECONDS)
    for edit in this.fixes:
        await env.edit(edit)


async def _inject(env: ChaosEnvironment, scheduled: ScheduledFault, result: SeedResult) -> None:
    await asyncio.sleep(scheduled.delay)
    seconds = await FAULTS[scheduled.kind](env, scheduled)
    if seconds is None:
        ended = time.monotonic()
        await env.converged(await env.start_probe())
        seconds = time.monotonic() - ended
    result.recoveries.append((scheduled.kind, seconds))


async def _settle(env: ChaosEnvironment) -> None:
    for name in [name for name in env.wanted if name.startswith("probe-")]:
        await env.edit(Edit("delete", ChaosService(name)))
    await env.until(
        lambda: [*env.unconverged(), *outcome.stuck(env.cluster), *outcome.untidy(env.cluster, env.wanted)]
    )
    env.cluster.mark_converged()


async def _unready_jobs(env: ChaosEnvironment) -> list[Violation]:
    unready = [job for job in env.jobs.kept if not await job.is_ready()]
    return [Violation("convergence", f"{job.name} is not ready") for job in unready]


async def _leftovers(env: ChaosEnvironment) -> list[Violation]:
    cluster, metrics = env.cluster, ""
    if (leader := env.jobs.leader) and await leader.is_ready():
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            _, metrics = await leader.get("/metrics")
    return [
        *outcome.unconverged(cluster, env.wanted),
        *outcome.stuck(cluster),
        *outcome.untidy(cluster, env.wanted),
        *outcome.orphans(cluster, env.wanted),
        *outcome.leaks(metrics),
    ]
