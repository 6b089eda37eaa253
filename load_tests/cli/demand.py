"""`stormray-load demand`."""

import logging
import math
from pathlib import Path
from typing import Annotated, Any

import typer

from load_tests.cli.options import check_writable
from reconciler.api.errors import StormrayError
from reconciler.runtime.config import Config
from stormray.cli.options import positive_number
from stormray.common.signals import run_or_exit

# A step of the history must leave the control plane time to act on it.
_SHORTEST_STEP_SECONDS = 4.0
# Beyond this many, the simulator reports less finely than the live run is sampled.
_MOST_STEPS = 72


def _not_negative(number: float) -> float:
    if not 0 <= number < math.inf:
        raise typer.BadParameter(f"{number:g} is not a number of 0 or more")
    return number


def _number(metavar: str, meaning: str, may_be_zero: bool = False) -> Any:
    return typer.Option(
        metavar=metavar, callback=_not_negative if may_be_zero else positive_number, help=meaning
    )


def demand(
    files: Annotated[
        list[str] | None,
        typer.Option(
            "--file", "-f", metavar="FILE", help="StormServices. May be repeated. Default: the example's."
        ),
    ] = None,
    cluster: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="The nodes, as for `stormray simulate`. Default: the example's."),
    ] = None,
    history: Annotated[
        str | None,
        typer.Option(
            "--demand",
            metavar="CSV",
            help="The history: seconds, service and replicas. Default: the example's.",
        ),
    ] = None,
    nodes: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=1,
            max=1000,
            help="Keep the first N nodes with GPUs, and their share of the demand.",
        ),
    ] = 64,
    skip_hours: Annotated[float, _number("N", "Begin this far into the history.", may_be_zero=True)] = 0,
    hours: Annotated[float, _number("N", "How much of the history to play.")] = 4,
    speed: Annotated[float, _number("N", "Seconds of the history in each second of the run.")] = 60,
    start_seconds: Annotated[
        float,
        _number(
            "N", "How long a placed group takes to become Ready, in the history's time.", may_be_zero=True
        ),
    ] = 240,
    starvation_after: Annotated[
        float, _number("SECONDS", "The controller's flag of that name, in the history's time.")
    ] = Config.starvation_after,
    movable: Annotated[bool, typer.Option("--movable", help="The controller's flag of that name.")] = False,
    max_moves: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=10**9, help="The controller's flag of that name.")
    ] = None,
    seed: Annotated[
        int, typer.Option(metavar="N", min=0, max=2**32, help="Fixes which groups are kept in scaling down.")
    ] = 0,
    timeout: Annotated[
        float, _number("SECONDS", "The longest that the live run may take, set-up included.")
    ] = 600,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the report here.")] = None,
) -> None:
    """Play part of a history of demand on the real controller, and check `stormray simulate` against it.

    It runs on a sandbox, and exits 1 if the two disagree beyond the tolerance. The example is
    manifests/examples/fleet-day.
    """
    from load_tests import results
    from load_tests.demand import measure
    from load_tests.demand.excerpt import read_excerpt, source_of
    from load_tests.demand.live import LiveOutcome
    from load_tests.demand.tally import Terms
    from load_tests.report.table import print_table

    if json:
        check_writable(json)
    excerpt = read_excerpt(source_of(files, cluster, history), nodes, skip_hours * 3600, hours * 3600, seed)
    if excerpt.steps > _MOST_STEPS:
        most = f"{_MOST_STEPS * excerpt.step / 3600:g}"
        raise StormrayError(
            f"that is {excerpt.steps} steps, and at most {_MOST_STEPS} are played; lower --hours to {most}"
        )
    if speed > (fastest := excerpt.step / _SHORTEST_STEP_SECONDS):
        problem = f"a step of {excerpt.step:g} s would last under {_SHORTEST_STEP_SECONDS:g} s"
        raise StormrayError(f"{problem}; lower --speed to {fastest:g} or less")
    if (seconds := excerpt.seconds / speed) >= timeout:
        raise StormrayError(f"the run would take over {seconds:.0f} s; raise --timeout, or lower --hours")
    terms, played = Terms(speed, start_seconds, starvation_after, movable, max_moves), list[LiveOutcome]()

    async def play() -> None:
        played.append(await measure.play(excerpt, terms, timeout))

    logging.basicConfig(level=logging.ERROR)
    run_or_exit(play())
    typer.echo(f"simulating it {measure.SHUFFLES + 2} times", err=True)
    measured, report = measure.compare(excerpt, terms, played[0]), results.new_report(played[0].cluster)
    report.runs = measure.runs_of(measured, excerpt, seed)
    if json:
        results.write(report, json)
    print_table(report)
    typer.echo(f"\n{measure.steps_text(measured)}")
    if found := measured.disagreements():
        raise StormrayError(f"the controller disagrees with the simulator: {'; '.join(found)}")
    typer.echo("The controller and the simulator agree.")
