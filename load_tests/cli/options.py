"""The options that choose a cluster."""

from typing import Annotated

import typer

KIND_NAME = "stormray-load"

Context = Annotated[
    str | None, typer.Option(metavar="NAME", help="A context of --kubeconfig. Default: its current one.")
]
AllowExisting = Annotated[
    bool, typer.Option("--allow-existing", help="Confirm that the cluster of --kubeconfig is for tests.")
]
KindName = Annotated[str, typer.Option(metavar="NAME", help="The kind cluster.")]
