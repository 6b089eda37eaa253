"""`stormray unfreeze`."""

import asyncio

import typer

from reconciler.kube.access import Access
from stormray.cli.options import Context, Kubeconfig, Namespace, OneOrAll, absolute_kubeconfig


def unfreeze(
    name: OneOrAll = None, namespace: Namespace = None, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Let the controller delete again."""
    from stormray.rollout.actions import set_frozen

    access = Access(absolute_kubeconfig(kubeconfig), context)
    typer.echo("\n".join(asyncio.run(set_frozen(access, namespace, name, frozen=False))))
