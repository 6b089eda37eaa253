"""`stormray plan`."""

import asyncio
from typing import Annotated

import typer

from reconciler.api.errors import StormrayError, one_line
from reconciler.runtime.config import Config
from stormray.cli.options import (
    PINS,
    UNPLACEABLE,
    ClusterFile,
    Context,
    Kubeconfig,
    Namespace,
    Output,
    Pin,
    Unplaceable,
    access_of,
)
from stormray.common.terminal import print_notes


class _NoAnswer(typer.TyperException):
    """Status 1 means "does not fit", so a script must never see it for any other failure."""

    exit_code = 2


def plan(
    files: Annotated[
        list[str],
        typer.Option(
            "--file",
            "-f",
            metavar="FILE",
            help="StormServices and RoleSets, or - for standard input. Other kinds are skipped, with a note. "
            "May be repeated.",
        ),
    ],
    cluster_file: ClusterFile = None,
    namespace: Namespace = None,
    pin: Pin = "auto",
    when_unplaceable: Unplaceable = "delegate",
    output: Output = "text",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say where a file's groups would go, or why they do not fit. Writes nothing.

    Give --pin and --when-unplaceable the values that your controller has. --namespace is for objects that
    name none, and is "default" with --cluster.

    Exits 0 if every group fits, even if split, and 1 if some group would be held or delegated. Exits 2 if
    there is no answer: wrong arguments, a bad file, or a cluster that cannot be read.
    """
    from stormray.common.connection import connect
    from stormray.common.manifests import read_manifests
    from stormray.common.tables import as_json
    from stormray.inventory.dump import read_dump
    from stormray.inventory.snapshot import ClusterSnapshot, read_cluster
    from stormray.simulate.admission import read_admissions
    from stormray.simulate.plan import simulate_plan
    from stormray.simulate.text import results_text
    from stormray.simulate.workloads import Workload, select, workloads_of

    if [*files, cluster_file].count("-") > 1:
        raise typer.BadParameter("only one file can be standard input")
    config = Config(pin=PINS[pin], when_unplaceable=UNPLACEABLE[when_unplaceable])

    async def read(workloads: list[Workload]) -> tuple[ClusterSnapshot, list[Workload]]:
        async with connect(access_of(kubeconfig, context), namespace) as scope:
            if scope.namespace and not namespace:
                workloads = workloads_of(manifests, scope.namespace, insist=False)
            cluster = await read_cluster(scope.client)
            await read_admissions(scope.client, cluster, [each.roleset("sample", 0) for each in workloads])
            return cluster, workloads

    try:
        manifests, notes = select([each for file in files for each in read_manifests(file)])
        # A mistake in the file is reported before a slow read of the cluster, and without a cluster.
        workloads = workloads_of(manifests, namespace or "default", insist=namespace is not None)
        if cluster_file is None:
            cluster, workloads = asyncio.run(read(workloads))
        else:
            cluster = read_dump(cluster_file)
        results = simulate_plan(cluster, workloads, config)
    except StormrayError as error:
        raise _NoAnswer(one_line(error)) from error
    fits = all(result.fits for result in results)
    if output == "json":
        typer.echo(as_json({"fits": fits, "items": results, "notes": notes + cluster.notes}))
    else:
        print_notes(notes + cluster.notes)
        typer.echo(results_text(results))
    raise typer.Exit(0 if fits else 1)
