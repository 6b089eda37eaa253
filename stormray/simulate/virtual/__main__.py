"""`python -m stormray.simulate.virtual`."""

from typing import Annotated

import typer

from stormray.simulate.virtual.trial import run_trial


def simulate(
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The first seed.")] = 1,
    seeds: Annotated[int, typer.Option(min=1, metavar="N", help="How many seeds to run.")] = 250,
    faults: Annotated[int, typer.Option(min=1, metavar="N", help="Faults for each seed.")] = 40,
    room: Annotated[
        bool, typer.Option("--room", help="Use fleets that call for moves and preemptions.")
    ] = False,
    serving: Annotated[
        bool, typer.Option("--serving", help="Turn drains, scalers and recreations on.")
    ] = False,
) -> None:
    """Run random fleets through random faults on a virtual clock, and check that every group ends whole."""
    results = []
    for each in range(seed, seed + seeds):
        results.append(result := run_trial(each, faults, room=room, serving=serving))
        if result.failure:
            print(result.failure, end="\n\n", flush=True)
    failed = [str(each.seed) for each in results if each.failure]
    totals = {
        name: sum(getattr(each, name) for each in results)
        for name in ("faults", "rounds", "waiting", "moves", "preemptions", "drained")
    }
    counts = "; ".join(f"{name}: {count}" for name, count in totals.items())
    print(f"Seeds: {seeds}; {counts}; failed: {len(failed)}")
    if failed:
        flags = f"--seeds 1 --faults {faults}{' --room' * room}{' --serving' * serving}"
        print(f"Replay one with --seed N {flags}, for N in {', '.join(failed)}.")
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(simulate)
