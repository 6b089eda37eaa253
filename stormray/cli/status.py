"""`stormray status`."""

import asyncio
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
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    output: Output = "text",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show a tree of groups and roles, with readiness and domains."""
    from stormray.common.connection import connect
    from stormray.common.tables import as_json
    from stormray.status.text import tree_table
    from stormray.status.tree import tree_of
    from stormray.status.workloads import read_workloads

    async def report() -> None:
        access = access_of(kubeconfig, context)
        async with connect(access, namespace, all_namespaces) as scope:
            roots = tree_of(await read_workloads(scope, name))
        if output == "json":
            typer.echo(as_json({"items": roots}))
        elif roots:
            typer.echo(tree_table(roots, all_namespaces))
        else:
            typer.echo(f"No StormService, RoleSet or PodSet {scope}.", err=True)

    asyncio.run(report())
