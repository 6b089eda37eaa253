"""`stormray rebalance`."""

import asyncio
from typing import Annotated

import typer

from reconciler.api.keys import GROUP
from reconciler.kube.access import Access
from stormray.cli.options import Context, Kubeconfig, Namespace, Output, absolute_kubeconfig, service_name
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
    from stormray.simulate.rebalance import Outlook, ask_for_round, outlook
    from stormray.status.workloads import read_fleet

    async def act() -> Outlook | None:
        async with connect(Access(absolute_kubeconfig(kubeconfig), context), namespace) as scope:
            service = await scope.service(name)
            fleet = await read_fleet(scope, name)
            if dry_run:
                return outlook(await read_cluster(scope.client), fleet, service)
            await ask_for_round(scope.client, fleet, service)
            return None

    found = asyncio.run(act())
    if output == "json":
        typer.echo(as_json(found or {"requested": True}))
    elif found:
        print_notes(found.notes)
        typer.echo("\n".join(map(printable, str(found).splitlines())))
    else:
        typer.echo(printable(f"stormservice.{GROUP}/{name} rebalance requested"))
