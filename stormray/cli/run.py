"""`stormray run`."""

import contextlib
import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from actors.selector import RayNodeSelector
from reconciler.api.errors import StormrayError
from reconciler.api.selectors import is_label_key
from reconciler.kube.access import Access
from reconciler.kube.lease_limits import LONGEST_SECONDS, SHORTEST_SECONDS
from reconciler.render.slots import SLOTS
from reconciler.runtime.config import Config
from stormray.cli import PLAIN
from stormray.cli.options import (
    PINS,
    UNPLACEABLE,
    Context,
    Kubeconfig,
    MaxMoves,
    Movable,
    Pin,
    StarvationAfter,
    TrustedLeaseNamespaces,
    Unplaceable,
    absolute_kubeconfig,
    checked_namespace,
    positive_number,
)
from stormray.common.signals import process_id_in, run_until_signalled
from stormray.logs.failure import LoggingCommand, fail

if TYPE_CHECKING:
    from reconciler.runtime.shard.dry_run_summary import DryRunSummary

log = logging.getLogger(__name__)

# Each shard needs a slot.
MAX_SHARDS = SLOTS

run = typer.Typer(**PLAIN)


def _selector(terms: list[str] | None) -> list[str]:
    # A variable's value arrives split at its spaces, which `in(a, b)` has.
    joined = ",".join(term.rstrip(",") for term in terms or ())
    try:
        RayNodeSelector([joined])
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error
    return [joined] if joined else []


def _label_key(key: str | None) -> str | None:
    if key and not is_label_key(key):
        raise typer.BadParameter(f"{key!r} is not a label's key, such as nvidia.com/gpu.product")
    return key


def _once(context: typer.Context, once: bool) -> bool:
    if once and not context.params.get("dry_run"):
        raise typer.BadParameter("only a dry run can end by itself; add --dry-run")
    return once


@run.command("run", cls=LoggingCommand)
def _command(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace",
            "-n",
            metavar="NAME",
            envvar="STORMRAY_NAMESPACE",
            callback=checked_namespace,
            help="Manage only this namespace. Placement still reads every node and pod. Default: all.",
        ),
    ] = None,
    shards: Annotated[
        int,
        typer.Option(
            metavar="N",
            envvar="STORMRAY_SHARDS",
            min=1,
            max=MAX_SHARDS,
            help="Actors that reconcile. They share even one service's RoleSets, "
            "and changing the number relabels nothing.",
        ),
    ] = Config.shards,
    ray_address: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT|auto",
            envvar="STORMRAY_RAY_ADDRESS",
            help="Join this Ray cluster. Default: a Ray job's own, else a private one on loopback.",
        ),
    ] = None,
    ray_node_selector: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE",
            envvar="STORMRAY_RAY_NODE_SELECTOR",
            callback=_selector,
            help="Run actors only on Ray nodes with this label. Repeat it, or separate with commas, "
            "to require several. VALUE may be !VALUE, in(A,B) or !in(A,B).",
        ),
    ] = None,
    metrics_address: Annotated[
        str,
        typer.Option(
            metavar="HOST:PORT",
            envvar="STORMRAY_METRICS_ADDRESS",
            help="Where to serve /metrics, /healthz and /readyz. :PORT listens on every address. "
            "Port 0 picks a free one, which is logged.",
        ),
    ] = "127.0.0.1:9464",
    pool_label: Annotated[
        str | None,
        typer.Option(
            metavar="KEY",
            envvar="STORMRAY_POOL_LABEL",
            callback=_label_key,
            help="The node label by which metrics divide GPUs into pools, such as nvidia.com/gpu.product. "
            "Default: one pool for each resource.",
        ),
    ] = None,
    pin: Pin = "auto",
    when_unplaceable: Unplaceable = "delegate",
    movable: Movable = False,
    max_moves: MaxMoves = None,
    starvation_after: StarvationAfter = Config.starvation_after,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run",
            envvar="STORMRAY_DRY_RUN",
            is_eager=True,  # --once asks for it.
            help="Log every write instead of making it. Runs one shard, and is safe beside a controller.",
        ),
    ] = False,
    once: Annotated[
        bool,
        typer.Option(
            "--once",
            envvar="STORMRAY_ONCE",
            callback=_once,
            help="End the dry run with counts when it has nothing left to do. "
            "Status 1 if a pod would be deleted, now or later in a rollout.",
        ),
    ] = False,
    lease_namespace: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            envvar="STORMRAY_LEASE_NAMESPACE",
            callback=checked_namespace,
            help="Where the Leases live. Default: the pod's own namespace in a cluster, else default.",
        ),
    ] = None,
    trusted_lease_namespace: TrustedLeaseNamespaces = None,
    lease_duration: Annotated[
        int,
        typer.Option(
            metavar="SECONDS",
            envvar="STORMRAY_LEASE_DURATION",
            min=SHORTEST_SECONDS,
            max=LONGEST_SECONDS,
            help="How long a dead job or shard keeps others out, and an actor may go without answering.",
        ),
    ] = Config.lease_seconds,
    node_grace: Annotated[
        float,
        typer.Option(
            metavar="SECONDS",
            envvar="STORMRAY_NODE_GRACE",
            callback=positive_number,
            help="How long a node may be down before its pods are given up.",
        ),
    ] = Config.node_grace,
    repair_after: Annotated[
        float,
        typer.Option(
            metavar="SECONDS",
            envvar="STORMRAY_REPAIR_AFTER",
            callback=positive_number,
            help="How long a group may lack pods that its domain cannot hold, before it is moved.",
        ),
    ] = Config.repair_after,
    placement_deadline: Annotated[
        float,
        typer.Option(
            metavar="SECONDS",
            envvar="STORMRAY_PLACEMENT_DEADLINE",
            callback=positive_number,
            help="How long Delegate groups wait for a placement actor that is down.",
        ),
    ] = Config.placement_deadline,
    watch_timeout: Annotated[
        int,
        typer.Option(
            metavar="SECONDS",
            envvar="STORMRAY_WATCH_TIMEOUT",
            min=1,
            max=3600,
            help="How often watches are renewed. A silent one is dropped after 1.4 times this.",
        ),
    ] = int(Config.watch_seconds),
    qps: Annotated[
        float,
        typer.Option(
            metavar="N",
            envvar="STORMRAY_QPS",
            callback=positive_number,
            help="Requests a second from each actor.",
        ),
    ] = Access.qps,
    burst: Annotated[
        int,
        typer.Option(
            metavar="N",
            envvar="STORMRAY_BURST",
            min=1,
            max=10**9,
            help="Requests at once from each actor, above that rate.",
        ),
    ] = Access.burst,
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"],
        typer.Option(envvar="STORMRAY_LOG_LEVEL", case_sensitive=False, help="The least that is logged."),
    ] = "info",
    log_format: Annotated[
        Literal["text", "json"],
        typer.Option(
            envvar="STORMRAY_LOG_FORMAT",
            case_sensitive=False,
            help="For a terminal, or one JSON object a line.",
        ),
    ] = "text",
    fail_on_signal: Annotated[
        bool,
        typer.Option(
            "--fail-on-signal",
            envvar="STORMRAY_FAIL_ON_SIGNAL",
            help="Exit with 128 plus the signal's number after a clean stop, so that KubeRay starts the job "
            "again. `ray job stop` still ends it.",
        ),
    ] = False,
    pid_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            envvar="STORMRAY_PID_FILE",
            help="Keep the driver's process ID here while it runs, for a preStop hook.",
        ),
    ] = None,
    # For `stormray submit`, which waits for that line at any log level.
    log_readiness: Annotated[bool, typer.Option("--log-readiness", hidden=True)] = False,
    # For a parent that must not leave a controller behind, even if it is killed.
    stop_on_eof: Annotated[bool, typer.Option("--stop-on-eof", hidden=True)] = False,
) -> None:
    """Run the controller until SIGTERM or Ctrl-C."""
    from stormray.common.connection import pod_namespace
    from stormray.logs.stream import logging_everything

    access = Access(absolute_kubeconfig(kubeconfig), context, qps, burst)
    config = Config(
        access=access,
        namespace=namespace,
        # A dry run labels nothing, so there are no slots to divide.
        shards=1 if dry_run else shards,
        pin=PINS[pin],
        when_unplaceable=UNPLACEABLE[when_unplaceable],
        dry_run=dry_run,
        lease_namespace=lease_namespace or pod_namespace() or Config.lease_namespace,
        lease_seconds=lease_duration,
        node_grace=node_grace,
        repair_after=repair_after,
        movable=movable,
        starvation_after=starvation_after,
        max_moves=max_moves,
        pool_label=pool_label or "",
        placement_deadline=placement_deadline,
        watch_seconds=watch_timeout,
        trusted_lease_namespaces=tuple(trusted_lease_namespace or ()),
        once=once,
    )
    selector = RayNodeSelector(ray_node_selector or ())
    summaries: list[DryRunSummary] = []

    async def work() -> None:
        with process_id_in(pid_file) if pid_file else contextlib.nullcontext():
            if summary := await _run(config, metrics_address, ray_address, selector, log_readiness):
                summaries.append(summary)

    try:
        with logging_everything(log_format, logging.getLevelNamesMapping()[log_level.upper()]):
            if cause := run_until_signalled(work(), or_eof=stop_on_eof):
                log.info("stopped by %s", cause.name)
            if once and not summaries:
                raise StormrayError("the dry run is incomplete: it was stopped before its end")
    except Exception as error:
        fail(error, log_format, dry_run)
    if cause and fail_on_signal:
        raise typer.Exit(128 + cause)
    if once:
        from stormray.status.dry_run import conclude

        raise typer.Exit(conclude(summaries[0], log_format))


async def _run(
    config: Config,
    metrics_address: str,
    ray_address: str | None,
    selector: RayNodeSelector,
    log_readiness: bool,
) -> "DryRunSummary | None":
    from actors.cluster import surrounding_cluster
    from actors.supervisor import readiness, run_controller
    from reconciler.kube.credentials import with_service_account
    from stormray.common import preflight

    if log_readiness:
        readiness.setLevel(logging.INFO)
    ray_address = ray_address or surrounding_cluster()
    if selector and not ray_address:
        raise StormrayError("--ray-node-selector needs a cluster to choose from; name one with --ray-address")
    with preflight.listen(metrics_address) as listener:
        if ray_address:
            await preflight.check_ray(ray_address)
        await preflight.check_cluster(config)
        config = replace(config, access=with_service_account(config.access))
        return await run_controller(config, listener, ray_address, selector)
