"""`stormray demo`."""

from typing import Annotated

import typer


def demo(
    file: Annotated[
        str | None,
        typer.Option(
            "--file",
            "-f",
            metavar="FILE",
            help="Your own manifests, or - for standard input. The nodes offer what they ask for. "
            "Default: four prefill and decode groups, each wanted in one rack.",
        ),
    ] = None,
    timeout: Annotated[
        int, typer.Option(metavar="SECONDS", min=1, max=86_400, help="How long pods get to become Ready.")
    ] = 120,
) -> None:
    """Run a service on a sandbox, and draw where its pods went.

    Exits 0 once all is Ready, and 1 with the reason if the controller refuses an object or time runs out.
    """
    from rich.console import Console

    from stormray.common.signals import run_or_exit
    from stormray.demo.show import load, show

    demands, others = load(file)
    run_or_exit(show(demands, others, timeout, Console(markup=False, emoji=False)))
