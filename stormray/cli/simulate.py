"""`stormray simulate`."""

import asyncio
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from reconciler.api.errors import StormrayError
from reconciler.runtime.config import Config
from stormray.cli.options import (
    PINS,
    UNPLACEABLE,
    ClusterFile,
    Context,
    Kubeconfig,
    MaxMoves,
    Movable,
    Namespace,
    Output,
    Pin,
    StarvationAfter,
    Unplaceable,
    access_of,
)
from stormray.common.terminal import print_notes


def _seconds(number: float) -> float:
    if not 0 <= number < math.inf:
        raise typer.BadParameter(f"{number:g} is not a number of 0 or more")
    return number


def simulate(
    files: Annotated[
        list[str],
        typer.Option(
            "--file",
            "-f",
            metavar="FILE",
            help="StormServices, or - for standard input. Other kinds are skipped, with a note. "
            "May be repeated.",
        ),
    ],
    demand: Annotated[
        str,
        typer.Option(
            metavar="CSV",
            help="The history, with the columns seconds, service and replicas; - is standard input.",
        ),
    ],
    cluster_file: ClusterFile = None,
    start_seconds: Annotated[
        float,
        typer.Option(metavar="N", callback=_seconds, help="How long a placed group takes to become Ready."),
    ] = 600,
    movable: Movable = False,
    max_moves: MaxMoves = None,
    starvation_after: StarvationAfter = Config.starvation_after,
    namespace: Namespace = None,
    pin: Pin = "auto",
    when_unplaceable: Unplaceable = "delegate",
    output: Output = "text",
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Also write a page with plots.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Replay a history of demand through the controller's planners. Changes no cluster.

    It reports the GPU-hours that groups wait although the fleet could hold them, the waits by service and
    size, and the moves and preemptions. Run it with and without --movable to see what moves would gain.
    --namespace is for objects that name none, and is "default" with --cluster.
    """
    from stormray.common.connection import connect
    from stormray.common.manifests import read_manifests
    from stormray.common.tables import as_json
    from stormray.inventory.devices import applied_to, missing_kinds
    from stormray.inventory.dump import read_dump
    from stormray.inventory.snapshot import ClusterSnapshot, read_cluster
    from stormray.simulate.admission import read_admissions
    from stormray.simulate.demand.history import Change, read_history
    from stormray.simulate.demand.html import page_of
    from stormray.simulate.demand.replay import replay
    from stormray.simulate.demand.text import outcome_text
    from stormray.simulate.workloads import Workload, select, workloads_of

    if [*files, cluster_file, demand].count("-") > 1:
        raise typer.BadParameter("only one file can be standard input")
    if html and not html.parent.is_dir():
        raise StormrayError(f"cannot write {html}: no such directory")
    config = Config(
        pin=PINS[pin],
        when_unplaceable=UNPLACEABLE[when_unplaceable],
        movable=movable,
        starvation_after=starvation_after,
        max_moves=max_moves,
    )
    given = [each for file in files for each in read_manifests(file)]
    manifests, notes = select(given)

    def read_files(default: str) -> tuple[list[Workload], list[Change]]:
        workloads = workloads_of(manifests, namespace or default, insist=namespace is not None)
        return workloads, read_history(demand, workloads)

    async def read_live() -> tuple[list[Workload], list[Change], ClusterSnapshot]:
        async with connect(access_of(kubeconfig, context), namespace) as scope:
            workloads, history = read_files(scope.namespace or "default")
            cluster = applied_to(await read_cluster(scope.client), given, scope.namespace or "default")
            await read_admissions(scope.client, cluster, [each.roleset("sample", 0) for each in workloads])
            return workloads, history, cluster

    if cluster_file is None:
        workloads, history, cluster = asyncio.run(read_live())
    else:
        workloads, history = read_files("default")
        cluster = applied_to(read_dump(cluster_file), given, namespace or "default")
        cluster.notes += missing_kinds(cluster, [each.roleset_spec for each in workloads])
    outcome = replay(cluster, workloads, history, config, start_seconds, _progress())
    outcome.notes[:0] = notes
    if output == "json":
        typer.echo(as_json(outcome))
    else:
        print_notes(outcome.notes)
        typer.echo(outcome_text(outcome))
    if html:
        try:
            html.write_text(page_of(outcome), encoding="utf-8")
        except OSError as error:
            raise StormrayError(f"cannot write {html}: {str(error.strerror).lower()}") from error


def _progress() -> Callable[[float], None]:
    """A terminal gets one line that is rewritten, and a log a line for each tenth."""
    began, terminal, shown = time.monotonic(), sys.stderr.isatty(), 0

    def show(share: float) -> None:
        nonlocal shown
        if (percent := int(100 * share) if terminal else 10 * int(10 * share)) > shown:
            shown, end = percent, "\r" if terminal and percent < 100 else "\n"
            print(
                f"Replayed {percent}% in {time.monotonic() - began:.0f} s",
                end=end,
                file=sys.stderr,
                flush=True,
            )

    return show
