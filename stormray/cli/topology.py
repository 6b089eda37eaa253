"""`stormray topology`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from reconciler.api.errors import StormrayError
from stormray.cli.options import (
    AllNamespaces,
    ClusterFile,
    Context,
    Kubeconfig,
    Output,
    access_of,
    checked_namespace,
)
from stormray.common.terminal import print_notes, printable


def topology(
    level: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY",
            help="A node label to divide by, widest first; repeat it, or use commas. "
            "Default: zones, then the keys that policies use or a label that looks like a rack.",
        ),
    ] = None,
    nodes: Annotated[
        bool, typer.Option(help="Give each node a line, or end the text at the innermost level.")
    ] = True,
    html: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Write one self-contained page instead; - is standard output."),
    ] = None,
    cluster_file: ClusterFile = None,
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace",
            "-n",
            metavar="NAME",
            callback=checked_namespace,
            help="Name only this namespace's groups, and count the rest as other pods. Default: all.",
        ),
    ] = None,
    all_namespaces: AllNamespaces = False,
    output: Output = "text",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Draw zones, racks and nodes, with their GPUs and the groups on them."""
    from reconciler.kube.resources import DRA_KINDS, NODES, PODS
    from stormray.common.connection import connect
    from stormray.common.tables import as_json
    from stormray.inventory.devices import missing_kinds
    from stormray.inventory.dump import read_dump
    from stormray.inventory.snapshot import ClusterSnapshot, read_cluster
    from stormray.topology.html import page_of
    from stormray.topology.levels import checked_levels, default_levels, policy_keys
    from stormray.topology.text import topology_table
    from stormray.topology.tree import topology_tree

    if html == "-" and output == "json":
        raise typer.BadParameter("--html - and -o json both want standard output")
    asked = [key.strip() for given in level or () for key in given.split(",") if key.strip()]

    async def read() -> tuple[ClusterSnapshot, set[str]]:
        async with connect(access_of(kubeconfig, context), None, everywhere=True) as scope:
            in_use = set() if asked else await policy_keys(scope.client)
            return await read_cluster(scope.client, (NODES, PODS, *DRA_KINDS)), in_use

    cluster, in_use = asyncio.run(read()) if cluster_file is None else (read_dump(cluster_file), set())
    cluster.notes += missing_kinds(cluster)
    levels = checked_levels(cluster.nodes, asked) or default_levels(cluster.nodes, in_use)
    tree = topology_tree(cluster, levels, None if all_namespaces else namespace)
    if html is not None:
        _write(html, page_of(tree))
    if output == "json":
        typer.echo(as_json({"levels": levels, "cluster": tree, "notes": cluster.notes}))
        return
    print_notes(cluster.notes)
    if html is None:
        typer.echo(topology_table(tree, nodes))
    elif html != "-":
        typer.echo(f"Wrote {printable(html)}")


def _write(path: str, page: str) -> None:
    if path == "-":
        typer.echo(page.encode(), nl=False)
        return
    try:
        Path(path).write_bytes(page.encode())
    except OSError as error:
        raise StormrayError(f"cannot write {path}: {str(error.strerror).lower()}") from error
