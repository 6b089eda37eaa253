"""`stormray-load compare`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from reconciler.api.errors import StormrayError


def _percent(value: float) -> float:
    if not 0 <= value < math.inf:
        raise typer.BadParameter(f"{value:g} is not a percentage of 0 or more")
    return value


def compare(
    before: Annotated[Path, typer.Argument(metavar="BEFORE", help="The earlier report.")],
    after: Annotated[Path, typer.Argument(metavar="AFTER", help="The later report.")],
    tolerance: Annotated[
        float,
        typer.Option(metavar="PERCENT", callback=_percent, help="How much worse a median may get and pass."),
    ] = 10,
    everything: Annotated[bool, typer.Option("--all", help="List the unchanged figures too.")] = False,
) -> None:
    """Exit with status 1 if AFTER is worse than BEFORE, or lacks something that it has."""
    from load_tests.report.comparison import compare_reports
    from load_tests.report.table import changes_of
    from load_tests.results import read
    from reconciler.api.text import plural

    found = compare_reports(read(before), read(after), tolerance / 100)
    for line in changes_of(found, everything):
        typer.echo(line)
    compared = f"{plural(len(found.changes), 'figure')} compared, with a tolerance of {tolerance:g}%"
    faults = {"regression": len(found.regressions), "gap": len(found.gaps)}
    if any(faults.values()):
        raise StormrayError(f"{' and '.join(plural(n, what) for what, n in faults.items() if n)}; {compared}")
    typer.echo(f"No regression; {compared}.")
