"""`stormray freeze` and `stormray unfreeze`."""

import asyncio

import typer

from reconciler.kube.access import Access
from stormray.cli.options import Context, Kubeconfig, Namespace, OneOrAll, access_of


def freeze(
    name: OneOrAll = None, namespace: Namespace = None, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Stop every deletion by the controller, for one service or all."""
    _set_frozen(access_of(kubeconfig, context), namespace, name, frozen=True)


def unfreeze(
    name: OneOrAll = None, namespace: Namespace = None, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Let the controller delete again."""
    _set_frozen(access_of(kubeconfig, context), namespace, name, frozen=False)


def _set_frozen(access: Access, namespace: str | None, name: str | None, frozen: bool) -> None:
    from stormray.rollout.actions import set_frozen

    typer.echo("\n".join(asyncio.run(set_frozen(access, namespace, name, frozen))))
