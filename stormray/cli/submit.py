"""`stormray submit`."""

import re
from typing import Annotated

import typer

from stormray.common.terminal import printable

_URL = re.compile(r"https?://[^\s/@?#]+(/[^\s?#]*)?")
_ID = re.compile(r"[A-Za-z0-9][\w.-]{0,62}", re.ASCII)


def _url(address: str) -> str:
    if not _URL.fullmatch(address):
        raise typer.BadParameter(
            "give the Ray dashboard's URL, such as http://127.0.0.1:8265, without a password"
        )
    return address.rstrip("/")


def _id(name: str | None) -> str | None:
    if name is not None and not _ID.fullmatch(name):
        raise typer.BadParameter(f"{name!r} is not up to 63 letters, digits, '-', '_' and '.'")
    return name


def submit(
    address: Annotated[
        str,
        typer.Option(
            metavar="URL",
            envvar="RAY_API_SERVER_ADDRESS",
            callback=_url,
            help="The dashboard of the Ray cluster's head.",
        ),
    ],
    flags: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[-- FLAGS]",
            help="For `stormray run`. Paths are those on Ray's nodes, and no variable is passed on.",
        ),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option("--id", metavar="NAME", callback=_id, help="The job's id. Default: a new one."),
    ] = None,
    timeout: Annotated[
        int, typer.Option(metavar="SECONDS", min=1, max=86_400, help="How long the job gets to become ready.")
    ] = 600,
) -> None:
    """Run the controller as a job on a Ray cluster, which need not have Stormray installed."""
    from stormray.cli.run import run

    flags = flags or []
    # A wrong flag is reported here and now, not by a job that fails.
    checked = typer.main.get_command(run).make_context("stormray run", list(flags)).params
    if checked["once"]:
        problem = "a job's exit status would be lost; use `stormray run --dry-run --once`"
        raise typer.BadParameter(problem, param_hint="'--once'")
    selector = ",".join(checked["ray_node_selector"] or ())

    from stormray.job.submit import Submission

    Submission(address, name, timeout, lambda line: typer.echo(printable(line))).run(flags, selector)
