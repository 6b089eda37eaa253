"""`python -m load_tests.chaos`."""

import logging
import time
from collections.abc import Mapping
from typing import Annotated

import typer
from rich.console import Console

from load_tests.chaos.environment import ChaosTiming
from load_tests.chaos.faults import FAULTS
from load_tests.chaos.report import keep_evidence, recovery_table, room_made, room_table, totals
from load_tests.chaos.room.schedule import RoomRound, room_schedule
from load_tests.chaos.schedule import Round, schedule
from load_tests.chaos.trial import SeedResult, run_trial
from reconciler.api.errors import StormrayError
from stormray.cli import run_app
from stormray.common.signals import run_until_signalled

SHOWN = 10

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command()
def chaos(
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The first seed.")] = 1,
    seeds: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="How many seeds to run.")] = 10,
    faults: Annotated[
        str, typer.Option(metavar="KIND,...", help=f"Only these, of: {', '.join(FAULTS)}.")
    ] = "",
    room: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=1000,
            metavar="N",
            help="How often a seed plays each scenario of making room. Default: 1, or 0 with --faults.",
        ),
    ] = None,
    only_room: Annotated[bool, typer.Option("--only-room", help="Only the rounds of making room.")] = False,
    alone: Annotated[bool, typer.Option("--alone", help="One fault at a time.")] = False,
    lease_duration: Annotated[
        int, typer.Option(min=2, max=60, metavar="SECONDS", help="The controller's flag of that name.")
    ] = ChaosTiming.lease,
    keep: Annotated[bool, typer.Option("--keep", help="Keep the logs of seeds that pass too.")] = False,
    show: Annotated[bool, typer.Option("--show", help="Print the schedule, and run nothing.")] = False,
) -> None:
    """Change services while faults strike, and check that the controller never does harm."""
    kinds = [kind.strip() for kind in faults.split(",")] if faults else list(FAULTS)
    if unknown := [kind for kind in kinds if kind not in FAULTS]:
        raise StormrayError(f"no fault is named {unknown[0]!r}; --help lists them")
    passes = int(not faults) if room is None else room
    if only_room and (faults or not passes):
        raise StormrayError(f"--only-room cannot go with {'--faults' if faults else '--room 0'}")
    plans = {
        each: ([] if only_room else schedule(each, kinds, alone), room_schedule(each, passes, alone))
        for each in range(seed, seed + seeds)
    }
    if show:
        for each, (rounds, room_rounds) in plans.items():
            for number, this in enumerate(rounds):
                print(f"seed {each} round {number}: {this}")
            for number, other in enumerate(room_rounds):
                print(f"seed {each} room {number}: {other}")
        return
    # The simulated kubelet would report every request that a fault costs it.
    logging.basicConfig(level=logging.ERROR)
    results: list[SeedResult] = []
    started = time.monotonic()
    stopped = run_until_signalled(_run(plans, ChaosTiming(lease=lease_duration), keep, results))
    for table in (recovery_table(results), room_table(results)):
        if table.row_count:
            Console(markup=False).print(table)
    print(totals(results, time.monotonic() - started))
    if failed := [str(each.seed) for each in results if each.violations]:
        raise StormrayError(f"violations under seed {', '.join(failed)}; replay one with --seed N --seeds 1")
    if stopped:
        raise typer.Exit(128 + stopped)
    if passes and (lacking := [name for name, count in room_made(results).items() if not count]):
        raise StormrayError(f"there were no {' and no '.join(lacking)}, so their checks judged nothing")


async def _run(
    plans: Mapping[int, tuple[list[Round], list[RoomRound]]],
    timing: ChaosTiming,
    keep: bool,
    results: list[SeedResult],
) -> None:
    for seed, (rounds, room) in plans.items():

        def say(text: str, seed: int = seed) -> None:
            print(f"{time.strftime('%H:%M:%S')} seed {seed} {text}", flush=True)

        results.append(result := await run_trial(seed, rounds, timing, say, room))
        for violation in result.violations[:SHOWN]:
            say(f"VIOLATION {violation}")
        if result.violations and result.lapses:
            say(f"Leases lapsed {result.lapses} times; if no fault did that, try a longer --lease-duration")
        say("failed" if result.violations else "passed")
        if result.violations or keep:
            say(f"left its logs and objects in {keep_evidence(result)}")


if __name__ == "__main__":
    run_app(app, "chaos")
