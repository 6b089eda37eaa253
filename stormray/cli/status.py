"""`stormray status`."""

import asyncio
from typing import Annotated

import typer

from reconciler.kube.access import Access
from stormray.cli.options import (
    AllNamespaces,
    Context,
    Kubeconfig,
    Namespace,
    Output,
    absolute_kubeconfig,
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
    from stormray.operate.fleet import read_fleet
    from stormray.operate.output import as_json, tree_table
    from stormray.operate.target import connect
    from stormray.operate.tree import tree_of

    async def report() -> None:
        access = Access(absolute_kubeconfig(kubeconfig), context)
        async with connect(access, namespace, all_namespaces) as scope:
            roots = tree_of(await read_fleet(scope, name))
        if output == "json":
            typer.echo(as_json({"items": roots}))
        elif roots:
            typer.echo(tree_table(roots, all_namespaces))
        else:
            typer.echo(f"No StormService, RoleSet or PodSet {scope}.", err=True)

    asyncio.run(report())
