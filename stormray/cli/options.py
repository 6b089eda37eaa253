"""The options of every command that talks to a cluster."""

import os
from typing import Annotated

import typer

Kubeconfig = Annotated[
    str | None,
    typer.Option(
        metavar="FILE",
        envvar="STORMRAY_KUBECONFIG",
        help="Default: $KUBECONFIG, then the pod's service account, then ~/.kube/config.",
    ),
]
Context = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", envvar="STORMRAY_CONTEXT", help="The kubeconfig's context. Default: its current one."
    ),
]


def absolute_kubeconfig(given: str | None) -> str | None:
    """The same files for an actor, which has another working directory and perhaps no $KUBECONFIG."""
    parts = filter(None, (given or os.environ.get("KUBECONFIG", "")).split(os.pathsep))
    return os.pathsep.join(os.path.abspath(os.path.expanduser(part)) for part in parts) or None
