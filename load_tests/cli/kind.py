"""`stormray-load kind`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from load_tests.cli.options import KIND_NAME
from stormray.cli import PLAIN
from stormray.common.signals import run_or_exit

kind = typer.Typer(name="kind", help="Create or delete a kind cluster for load runs.", **PLAIN)

Name = Annotated[str, typer.Option("--name", metavar="NAME", help="The kind cluster's name.")]


@kind.command()
def create(
    name: Name = KIND_NAME,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            exists=True,
            dir_okay=False,
            help="A kind config to use in place of the shipped one.",
        ),
    ] = None,
) -> None:
    """Create the cluster, with a kubeconfig of its own, and install Stormray's CRDs."""
    run_or_exit(_create(name, config))


@kind.command()
def delete(name: Name = KIND_NAME) -> None:
    """Delete a cluster that `kind create` made, and its kubeconfig."""
    run_or_exit(_delete(name))


async def _create(name: str, config: Path | None) -> None:
    from load_tests.targets.kind import CONFIG, create_cluster
    from load_tests.targets.limits import limits_of
    from reconciler.kube.install import install_crds
    from stormray.sandbox.cluster import unlimited_client

    kubeconfig = str(await create_cluster(name, config or CONFIG))
    async with unlimited_client(kubeconfig) as client:
        await install_crds(client)
        limits = await limits_of(client)
    typer.echo(f"The kind cluster {name} is ready, with Stormray's CRDs installed.")
    for program, flags in limits.items():
        typer.echo(f"  {program}: {' '.join(f'{flag}={value}' for flag, value in flags.items())}")
    named = "" if name == KIND_NAME else f" --kind-name {name}"
    typer.echo(f"\n  stormray-load run burst --target kind{named}")
    typer.echo(f"  kubectl --kubeconfig {shlex.quote(kubeconfig)} get nodes")


async def _delete(name: str) -> None:
    from load_tests.targets.kind import delete_cluster

    deleted = await delete_cluster(name)
    typer.echo(f"Deleted the kind cluster {name}." if deleted else f"There is no kind cluster {name}.")
