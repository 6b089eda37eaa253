"""`stormray install`."""

import asyncio

import typer

from reconciler.kube.access import Access
from stormray.cli.options import Context, Kubeconfig, access_of
from stormray.common.terminal import printable


def install(kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Apply the CRDs, and return once they are established."""
    asyncio.run(_install(access_of(kubeconfig, context)))


async def _install(access: Access) -> None:
    from reconciler.api.keys import GROUP
    from reconciler.kube.client import Client
    from reconciler.kube.install import install_crds
    from reconciler.kube.resources import OUR_KINDS
    from stormray.common.aibrix_webhook import webhook_warnings
    from stormray.common.preflight import IMPATIENT

    async with Client(access, IMPATIENT) as client:
        await install_crds(client)
        warnings = await webhook_warnings(client)
    for resource in OUR_KINDS.values():
        typer.echo(f"{resource.plural}.{GROUP} established")
    for warning in warnings:
        typer.echo(f"warning: {printable(warning)}", err=True)
