"""`stormray rebalance`."""

import asyncio
from typing import Annotated

import typer

from reconciler.api.keys import GROUP
from stormray.cli.options import Context, Kubeconfig, Namespace, Output, access_of, service_name
from stormray.common.terminal import print_notes, printable


def rebalance(
    name: Annotated[str, typer.Argument(metavar="NAME", callback=service_name, help="The StormService.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the moves, and write nothing.")] = False,
    namespace: Namespace = None,
    output: Output = "text",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Ask for one round of moves that repair a service's skew and split groups.

    The controller makes them one at a time, successor first, until none would be a gain.
    """
    from stormray.common.connection import connect
    from stormray.common.tables import as_json
    from stormray.inventory.snapshot import read_cluster
    from stormray.simulate.admission import read_admissions
    from stormray.simulate.explain import rolesets_in
    from stormray.simulate.rebalance import RebalancePreview, ask_for_round, preview_rebalance
    from stormray.status.workloads import read_workloads

    async def act() -> RebalancePreview | None:
        async with connect(access_of(kubeconfig, context), namespace) as scope:
            service = await scope.service(name)
            live = await read_workloads(scope, name)
            if dry_run:
                cluster = await read_cluster(scope.client)
                await read_admissions(scope.client, cluster, rolesets_in(live))
                return preview_rebalance(cluster, live, service)
            await ask_for_round(scope.client, live, service)
            return None

    found = asyncio.run(act())
    if output == "json":
        typer.echo(as_json(found or {"requested": True}))
    elif found:
        print_notes(found.notes)
        typer.echo("\n".join(map(printable, str(found).splitlines())))
    else:
        typer.echo(printable(f"stormservice.{GROUP}/{name} rebalance requested"))
