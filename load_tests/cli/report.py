"""`stormray-load report`."""

from pathlib import Path
from typing import Annotated

import typer

from reconciler.api.errors import StormrayError


def report(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Reports, as `run --json` writes them.")
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Write an HTML page with plots, in place of tables."
        ),
    ] = None,
) -> None:
    """Show saved reports as tables, or as one self-contained page."""
    from load_tests.results import read

    files = list(dict.fromkeys(files))
    short = len({path.name for path in files}) == len(files)
    reports = {path.name if short else str(path): read(path) for path in files}
    if output is None:
        from load_tests.report.table import table_of

        typer.echo("\n\n".join(map(table_of, reports.values())))
        return
    if output.suffix.lower() == ".json" or (output.exists() and any(map(output.samefile, files))):
        raise StormrayError(
            f"the page would take the place of a report; give -o a name like page.html, not {output}"
        )

    from load_tests.report.page import write_page

    write_page(reports, output)
    typer.echo(f"Wrote {output}", err=True)
