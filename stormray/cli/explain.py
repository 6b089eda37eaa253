"""`stormray explain`."""

import asyncio
import re
from typing import Annotated

import typer

from reconciler.runtime.config import Config
from stormray.cli.options import (
    PINS,
    UNPLACEABLE,
    AllNamespaces,
    Context,
    Kubeconfig,
    Movable,
    Namespace,
    Output,
    Pin,
    Unplaceable,
    access_of,
    service_name,
)
from stormray.common.terminal import print_notes

_ROLESET = re.compile(r"^rolesets?(\.[a-z.]+)?/", re.IGNORECASE)


def workload_name(given: str | None) -> str | None:
    """NAME, or roleset/NAME or stormservice/NAME as kubectl writes them."""
    return service_name(given and _ROLESET.sub("", given))


def explain(
    name: Annotated[
        str, typer.Argument(metavar="NAME", callback=workload_name, help="A StormService or RoleSet.")
    ],
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    pin: Pin = "auto",
    when_unplaceable: Unplaceable = "delegate",
    movable: Movable = False,
    output: Output = "text",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say why each group is where it is, or what it lacks. Writes nothing.

    For a group that does not fit, it says which moves or preemptions would place it.

    Give --pin, --when-unplaceable and --movable the values that your controller has. Exits 0 whether or not
    groups fit.
    """
    from stormray.common.connection import connect
    from stormray.common.tables import as_json
    from stormray.inventory.snapshot import ClusterSnapshot, read_cluster, read_specs
    from stormray.simulate.admission import read_admissions
    from stormray.simulate.explain import explain_workloads, read_explainable, rolesets_in
    from stormray.simulate.text import results_text
    from stormray.status.workloads import LiveWorkloads

    async def read() -> tuple[LiveWorkloads, ClusterSnapshot]:
        access = access_of(kubeconfig, context)
        async with connect(access, namespace, all_namespaces) as scope:
            live, cluster = await read_explainable(scope, name), await read_cluster(scope.client)
            await read_specs(scope.client, cluster, scope.namespace)
            await read_admissions(scope.client, cluster, rolesets_in(live))
            return live, cluster

    live, cluster = asyncio.run(read())
    results = explain_workloads(
        cluster, live, Config(pin=PINS[pin], when_unplaceable=UNPLACEABLE[when_unplaceable], movable=movable)
    )
    if output == "json":
        typer.echo(as_json({"items": results, "notes": cluster.notes}))
    else:
        print_notes(cluster.notes)
        typer.echo(results_text(results))
