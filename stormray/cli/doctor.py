"""`stormray doctor`."""

import asyncio
import re
from functools import partial
from typing import Annotated

import typer

from reconciler.api.selectors import is_dns_label
from stormray.cli.options import (
    Context,
    Kubeconfig,
    Output,
    TrustedLeaseNamespaces,
    access_of,
    checked_namespace,
)

_NAMESPACE = partial(typer.Option, metavar="NAME", callback=checked_namespace)
_ACCOUNT = re.compile(r"([^/]+)/([a-z0-9](?:[-a-z0-9.]{0,251}[a-z0-9])?)")


def _account(given: str | None) -> tuple[str, str] | None:
    if given is None:
        return None
    if not (found := _ACCOUNT.fullmatch(given)) or not is_dns_label(found[1]):
        problem = f"{given!r} is not NAMESPACE/NAME, such as stormray-system/stormray"
        raise typer.BadParameter(problem, param_hint="'--service-account'")
    return found[1], found[2]


def doctor(
    service_account: Annotated[
        str | None,
        typer.Option(
            metavar="NAMESPACE/NAME", help="Check this account's rights. Default: those of your own."
        ),
    ] = None,
    namespace: Annotated[
        str | None,
        _NAMESPACE(
            "--namespace",
            "-n",
            envvar="STORMRAY_NAMESPACE",
            help="The one namespace that the controller manages. Default: all.",
        ),
    ] = None,
    lease_namespace: Annotated[
        str | None,
        _NAMESPACE(
            envvar="STORMRAY_LEASE_NAMESPACE",
            help="Where it keeps its Leases. Default: its service account's namespace, else as for run.",
        ),
    ] = None,
    trusted_lease_namespace: TrustedLeaseNamespaces = None,
    ray_address: Annotated[
        str | None,
        typer.Option(
            metavar="URL|HOST:PORT",
            envvar="STORMRAY_RAY_ADDRESS",
            help="Also check this Ray cluster: its dashboard, as for submit, or its GCS, as for run.",
        ),
    ] = None,
    hand_back: Annotated[
        bool,
        typer.Option(
            "--hand-back",
            help="Instead, list the services that would lose ready pods under AIBrix's controller.",
        ),
    ] = False,
    output: Output = "text",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Check the cluster, rights and Ray, and say how to fix each fault. Status 1 if a check fails."""
    account = _account(service_account)

    from stormray.common.connection import pod_namespace
    from stormray.doctor.examination import examine, examine_hand_back, has_failed
    from stormray.doctor.findings import Setup
    from stormray.doctor.output import report_json, report_text

    leases = lease_namespace or (account[0] if account else pod_namespace())
    setup = Setup(namespace, account, leases, ray_address or None, tuple(trusted_lease_namespace or ()))
    access = access_of(kubeconfig, context)
    report = asyncio.run((examine_hand_back if hand_back else examine)(access, setup))
    typer.echo(report_json(report) if output == "json" else report_text(report))
    raise typer.Exit(int(has_failed(report)))
