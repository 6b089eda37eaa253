"""`stormray-load clean`."""

from typing import TYPE_CHECKING, Annotated

import typer

from load_tests.cli.options import KIND_NAME, AllowExisting, Context, KindName
from reconciler.api.selectors import is_dns_label
from stormray.common.signals import run_or_exit

if TYPE_CHECKING:
    from load_tests.targets import Choice


def _run_id(given: str | None) -> str | None:
    if given is not None and not is_dns_label(given):
        raise typer.BadParameter(f"{given!r} is not a run's ID")
    return given


def clean(
    kubeconfig: Annotated[
        str | None, typer.Option(metavar="FILE", help="An existing cluster. Default: the kind cluster.")
    ] = None,
    context: Context = None,
    allow_existing: AllowExisting = False,
    kind_name: KindName = KIND_NAME,
    run: Annotated[
        str | None,
        typer.Option(
            metavar="ID", callback=_run_id, help="Only this run's. Default: every run's, live ones too."
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what is there.")] = False,
) -> None:
    """Remove the simulated nodes and the namespaces that killed runs left behind."""
    from load_tests.targets import Choice

    choice = Choice(
        "kind" if kubeconfig is None else "sandbox", kubeconfig, context, allow_existing, kind_name
    )
    run_or_exit(_clean(choice, run, dry_run))


async def _clean(choice: "Choice", run: str | None, dry_run: bool) -> None:
    from load_tests.targets import RUN_LABEL, kubeconfig_for
    from load_tests.targets.leftovers import find_leftovers, remove_leftovers
    from reconciler.api.text import plural
    from stormray.sandbox.cluster import unlimited_client

    kubeconfig = kubeconfig_for(choice)
    assert kubeconfig is not None
    async with unlimited_client(kubeconfig, choice.context) as client:
        found = await find_leftovers(client, run)
        if not dry_run:
            await remove_leftovers(client, found)
    nodes, namespaces = (
        [meta["labels"][RUN_LABEL] for meta in each] for each in (found.nodes, found.namespaces)
    )
    for each in sorted({*nodes, *namespaces}):
        counts = f"{plural(nodes.count(each), 'node')} and {plural(namespaces.count(each), 'namespace')}"
        typer.echo(f"{'Would remove' if dry_run else 'Removed'} {counts} of run {each}.")
    if not nodes and not namespaces:
        typer.echo("There is nothing to remove.")
