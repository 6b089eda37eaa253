"""`stormray demo`."""

from typing import Annotated, Literal

import typer


def demo(
    scenario: Annotated[
        Literal["place", "make-room"],
        typer.Argument(
            metavar="[SCENARIO]",
            help="place puts each group of a service in one rack. make-room shows small groups moving, "
            "successor first, for a large one that arrives in a fragmented fleet.",
        ),
    ] = "place",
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
    if file is not None and scenario != "place":
        raise typer.BadParameter(
            f"{scenario} has its own manifests; drop one of the two", param_hint="--file"
        )

    from rich.console import Console

    from stormray.common.signals import run_or_exit
    from stormray.demo.make_room import make_room
    from stormray.demo.show import load, show

    console = Console(markup=False, emoji=False)
    if scenario == "make-room":
        run_or_exit(make_room(timeout, console))
        return
    demands, others = load(file)
    run_or_exit(show(demands, others, timeout, console))
    if file is None:
        hint = "To see groups move for a larger one: stormray demo make-room, or make demo ARGS=make-room"
        console.print(f"\n{hint}", style="dim", highlight=False, soft_wrap=True)
