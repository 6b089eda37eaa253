"""`stormray plan`."""

import asyncio
from collections.abc import Sequence
from typing import Annotated

import typer

from reconciler.api.errors import StormrayError, one_line
from reconciler.api.keys import ZONE
from reconciler.api.text import plural
from reconciler.runtime.config import Config
from stormray.cli.options import (
    PINS,
    UNPLACEABLE,
    ClusterFile,
    Context,
    Kubeconfig,
    Movable,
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


def _labels(given: Sequence[str]) -> list[tuple[str, str]]:
    labels = []
    for each in given:
        key, equals, value = (part.strip() for part in each.partition("="))
        value = value.removeprefix("=").strip()
        if not (key and equals) or key.endswith("!") or "," in value or "=" in value:
            problem = f"{each!r} is not one LABEL=VALUE, such as {ZONE}=a; repeat the flag for more"
            raise typer.BadParameter(problem, param_hint="--without")
        labels.append((key, value))
    return labels


def plan(
    files: Annotated[
        list[str] | None,
        typer.Option(
            "--file",
            "-f",
            metavar="FILE",
            help="StormServices and RoleSets, or - for standard input. Their claim templates and device "
            "classes count too. Other kinds are skipped, with a note. "
            "May be repeated. Only --without needs none.",
        ),
    ] = None,
    cluster_file: ClusterFile = None,
    without: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LABEL=VALUE",
            help="Plan as if the nodes with this label were lost, and place again the groups that had pods "
            "on them. May be repeated, to lose more.",
        ),
    ] = None,
    headroom: Annotated[
        bool,
        typer.Option("--headroom", help="Say for each workload in the file how many more groups would fit."),
    ] = False,
    namespace: Namespace = None,
    pin: Pin = "auto",
    when_unplaceable: Unplaceable = "delegate",
    movable: Movable = False,
    output: Output = "text",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say where a file's groups would go, or why they do not fit. Writes nothing.

    For a group that does not fit, it says which moves or preemptions would place it.

    Give --pin, --when-unplaceable and --movable the values that your controller has. --namespace is for
    objects that name none, and is "default" with --cluster.

    Exits 0 if every group fits, even if split, and 1 if some group would be held or delegated. Exits 2 if
    there is no answer: wrong arguments, a bad file, or a cluster that cannot be read.
    """
    from stormray.common.connection import connect
    from stormray.common.manifests import read_manifests
    from stormray.common.tables import as_json
    from stormray.inventory.devices import applied_to, missing_kinds
    from stormray.inventory.dump import read_dump
    from stormray.inventory.snapshot import ClusterSnapshot, read_cluster, read_specs
    from stormray.simulate.admission import read_admissions
    from stormray.simulate.loss import nodes_with
    from stormray.simulate.plan import simulate_plan
    from stormray.simulate.text import results_text
    from stormray.simulate.workloads import Workload, select, workloads_of

    files, labels = files or [], _labels(without or ())
    if not files and (headroom or not labels):
        raise typer.BadParameter("give the workloads to plan with --file, or -f")
    if [*files, cluster_file].count("-") > 1:
        raise typer.BadParameter("only one file can be standard input")
    config = Config(pin=PINS[pin], when_unplaceable=UNPLACEABLE[when_unplaceable], movable=movable)

    async def read(workloads: list[Workload]) -> tuple[ClusterSnapshot, list[Workload]]:
        async with connect(access_of(kubeconfig, context), namespace) as scope:
            if scope.namespace and not namespace:
                workloads = workloads_of(manifests, scope.namespace, insist=False)
            cluster = applied_to(await read_cluster(scope.client), given, scope.namespace or "default")
            await read_specs(scope.client, cluster, scope.namespace)
            samples = [each.roleset("sample", 0) for each in workloads]
            displaced = cluster.rolesets_on(nodes_with(cluster.nodes, labels))
            await read_admissions(scope.client, cluster, [*samples, *displaced])
            return cluster, workloads

    try:
        given = [each for file in files for each in read_manifests(file)]
        manifests, notes = select(given) if files else ([], [])
        # A mistake in the file is reported before a slow read of the cluster, and without a cluster.
        workloads = workloads_of(manifests, namespace or "default", insist=namespace is not None)
        if cluster_file is None:
            cluster, workloads = asyncio.run(read(workloads))
        else:
            cluster = applied_to(read_dump(cluster_file), given, namespace or "default")
            cluster.notes += missing_kinds(cluster, [each.roleset_spec for each in workloads])
        lost = nodes_with(cluster.nodes, labels)
        results = simulate_plan(cluster, workloads, config, lost, headroom)
    except StormrayError as error:
        raise _NoAnswer(one_line(error)) from error
    fits = all(result.fits for result in results)
    if output == "json":
        typer.echo(
            as_json(
                {"fits": fits, "items": results, "lostNodes": sorted(lost), "notes": notes + cluster.notes}
            )
        )
    else:
        print_notes(notes + cluster.notes)
        if lost:
            outcome = "every group below fits" if fits else "some groups do not fit"
            outcome = outcome if results else "no group that is known loses a pod"
            typer.echo(f"Without {len(lost)} of {plural(len(cluster.nodes), 'node')}, {outcome}.")
        if results:
            typer.echo("\n" * bool(lost) + results_text(results))
    raise typer.Exit(0 if fits else 1)
