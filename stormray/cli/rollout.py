"""`stormray rollout`, shaped like kubectl's."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from reconciler.api.errors import StormrayError
from reconciler.api.jsontypes import Json
from reconciler.api.keys import GROUP
from stormray.cli import PLAIN
from stormray.cli.options import (
    AllNamespaces,
    Context,
    Kubeconfig,
    Namespace,
    Output,
    access_of,
    service_name,
)
from stormray.common.terminal import print_notes, printable

if TYPE_CHECKING:
    from reconciler.kube.client import Client

T = TypeVar("T")

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_SPAN = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|s|m|h|$)")

Name = Annotated[str, typer.Argument(metavar="NAME", callback=service_name, help="The StormService.")]

rollout = typer.Typer(
    name="rollout", help="Follow, pause, promote, restart or undo a StormService's rollout.", **PLAIN
)


def seconds(duration: str) -> float:
    if not duration or _SPAN.sub("", duration):
        raise typer.BadParameter(f"{duration!r} is not a duration such as 90s, 5m or 1h30m")
    return sum(float(number) * _UNITS[unit or "s"] for number, unit in _SPAN.findall(duration))


@rollout.command()
def status(
    name: Name,
    timeout: Annotated[
        float,
        typer.Option(metavar="DURATION", parser=seconds, help="Fail after this long, as in 5m. 0 is never."),
    ] = "0",  # type: ignore[assignment]  # Defaults go through the parser too.
    watch: Annotated[
        bool, typer.Option(help="Wait until the rollout has finished, or print one line.")
    ] = True,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    output: Output = "text",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Print a line for each step of a rollout, until it has finished.

    It has also finished once only the groups that a partition holds are left. It fails if the service's
    progressDeadlineSeconds is exceeded.
    """
    from stormray.common.tables import as_json
    from stormray.rollout.status import RolloutStatus, follow

    said = [""]

    def show(progress: RolloutStatus) -> None:
        if output == "text" and str(progress) != said[0]:
            said[0] = str(progress)
            typer.echo(printable(said[0]))

    async def wait(client: "Client", service: Json) -> RolloutStatus:
        return await follow(client, service, (timeout or None) if watch else 0, show)

    last = _on_service(wait, name, namespace, kubeconfig, context, all_namespaces)
    if output == "json":
        typer.echo(as_json(last))
    if last.state == "DeadlineExceeded":
        raise StormrayError(f"{name} exceeded its progress deadline: {last.message}")
    if watch and last.state != "Ready":
        cause = last.message or f"{last.ready} of {last.desired} groups are ready"
        raise StormrayError(f"{name} has not rolled out after {timeout:g} s: {cause}")


@rollout.command()
def history(
    name: Name,
    revision: Annotated[
        int, typer.Option(metavar="N", min=0, help="Show this revision's template. 0 lists all.")
    ] = 0,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    output: Output = "text",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List a service's revisions, with what each changed."""
    import yaml

    from stormray.common.tables import as_json
    from stormray.rollout import history as revisions
    from stormray.rollout.history import history_table

    entries = _on_service(revisions.history, name, namespace, kubeconfig, context, all_namespaces)
    if not revision:
        typer.echo(as_json({"items": entries}) if output == "json" else history_table(entries))
    elif entry := next((each for each in entries if each.revision == revision), None):
        typer.echo(as_json(entry) if output == "json" else yaml.safe_dump(entry.template).rstrip("\n"))
    else:
        raise revisions.no_such_revision(name, revision, [each.revision for each in entries])


@rollout.command()
def undo(
    name: Name,
    to_revision: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=0,
            help="The revision to restore. 0 is the newest that differs from the template, or during a "
            "partitioned rollout the current one.",
        ),
    ] = 0,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Restore the whole template of an earlier revision."""
    from stormray.rollout import undo as undoing

    async def restore(client: "Client", service: Json) -> undoing.UndoResult:
        return await undoing.undo(client, service, to_revision or None)

    undone = _on_service(restore, name, namespace, kubeconfig, context)
    if undone.changed:
        changes = f" ({', '.join(undone.changes)})" if undone.changes else ""
        _done(name, f"rolled back to revision {undone.revision}{changes}")
        print_notes(undone.notes)
    else:
        _done(name, f"skipped rollback (current template already matches revision {undone.revision})")


@rollout.command()
def promote(
    name: Name, namespace: Namespace = None, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Finish a partitioned rollout, by removing updateStrategy.partition.

    It warns if a canary is not ready, and promotes all the same.
    """
    from stormray.rollout import actions
    from stormray.status.canaries import canary_warning

    async def check_and_promote(client: "Client", service: Json) -> str:
        warning = await canary_warning(client, service)
        await actions.promote(client, service)
        return warning

    if warning := _on_service(check_and_promote, name, namespace, kubeconfig, context):
        typer.echo(f"warning: {printable(warning)}", err=True)
    _done(name, "promoted")


@rollout.command()
def restart(
    name: Name,
    role: Annotated[
        list[str] | None,
        typer.Option("--role", metavar="ROLE", help="Restart this role. Repeatable. Default: all."),
    ] = None,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Replace a service's pods, by an ordinary rollout within its budgets.

    Under RollingUpdate whole groups are replaced, even with --role.
    """
    from stormray.rollout import restart as restarting

    notes = _on_service(
        lambda client, service: restarting.restart(client, service, role or ()),
        name,
        namespace,
        kubeconfig,
        context,
    )
    _done(name, "restarted")
    print_notes(notes)


@rollout.command()
def pause(
    name: Name, namespace: Namespace = None, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Roll no more groups.

    Those already rolling go on, and the number of groups is still corrected. Pausing twice is an error.
    """
    _set_paused(True, name, namespace, kubeconfig, context)


@rollout.command()
def resume(
    name: Name, namespace: Namespace = None, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Continue a paused rollout.

    It is an error if the service is not paused.
    """
    _set_paused(False, name, namespace, kubeconfig, context)


def _set_paused(
    paused: bool, name: str, namespace: str | None, kubeconfig: str | None, context: str | None
) -> None:
    from stormray.rollout.actions import set_paused

    _on_service(
        lambda client, service: set_paused(client, service, paused), name, namespace, kubeconfig, context
    )
    _done(name, "paused" if paused else "resumed")


def _on_service(
    action: Callable[["Client", Json], Awaitable[T]],
    name: str,
    namespace: str | None,
    kubeconfig: str | None,
    context: str | None,
    everywhere: bool = False,
) -> T:
    from stormray.common.connection import connect

    async def act() -> T:
        async with connect(access_of(kubeconfig, context), namespace, everywhere) as scope:
            return await action(scope.client, await scope.service(name))

    return asyncio.run(act())


def _done(name: str, what: str) -> None:
    typer.echo(printable(f"stormservice.{GROUP}/{name} {what}"))
