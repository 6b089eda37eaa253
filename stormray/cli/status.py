"""`stormray status`."""

import asyncio
import time
from typing import Annotated

import typer

from stormray.cli.options import (
    AllNamespaces,
    Context,
    Kubeconfig,
    Namespace,
    Output,
    access_of,
    service_name,
)


def status(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="NAME", callback=service_name, help="A StormService, RoleSet or PodSet. Default: all."
        ),
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Print it again whenever it changes, until interrupted.")
    ] = False,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    output: Output = "text",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show a tree of groups and roles, with readiness and domains."""
    from stormray.common.connection import connect
    from stormray.common.signals import run_or_exit
    from stormray.common.tables import as_json
    from stormray.status.text import tree_table
    from stormray.status.tree import StatusRow, tree_of
    from stormray.status.watch import watch_tree
    from stormray.status.workloads import read_workloads

    async def report() -> None:
        def show(roots: list[StatusRow]) -> None:
            if output == "json":
                typer.echo(as_json({"items": roots}))
            elif roots:
                table = tree_table(roots, all_namespaces)
                typer.echo(f"{time.strftime('%H:%M:%S')}\n{table}\n" if watch else table)
            else:
                typer.echo(f"No StormService, RoleSet or PodSet {scope}.", err=True)

        async with connect(access_of(kubeconfig, context), namespace, all_namespaces) as scope:
            if watch:
                await watch_tree(scope, name, show)
            show(tree_of(await read_workloads(scope, name)))

    if watch:
        run_or_exit(report())
    else:
        asyncio.run(report())
