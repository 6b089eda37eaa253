"""The packing benchmark: how much of a fleet that is known to fit ends up running whole."""

import asyncio
import os
import platform
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from load_tests.mixed_fleet import GPUS_ON_NODE, NODES_IN_RACK, Group, mixed_fleet
from load_tests.tally import TARGET, Tally, tally
from reconciler.api.errors import StormrayError
from reconciler.kube.client import Client
from reconciler.kube.resources import STORMSERVICES
from stormray.cli import run_app
from stormray.demo.snapshot import Snapshot, condition, take_snapshot
from stormray.launch import ControllerProcess
from stormray.sandbox import RACK, Sandbox, Topology
from stormray.sandbox.binaries import KUBERNETES_VERSION
from stormray.signals import run_until_signalled

PLANNED = ("--when-unplaceable", "hold")
UNPINNED = ("--pin", "none", "--when-unplaceable", "delegate")
POLL_SECONDS = 0.5
# Longer than kube-scheduler's longest back-off, so that it has retried every pod that could still be bound.
QUIET_SECONDS = 12.0
DEADLINE_SECONDS = 300.0

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command()
def packing(
    seed: Annotated[int, typer.Option(help="Chooses the groups and their order.")] = 1,
    racks: Annotated[int, typer.Option(min=1, max=250, help="Racks of 4 nodes with 8 GPUs each.")] = 16,
    shards: Annotated[int, typer.Option(min=1, max=16)] = 2,
    baseline: Annotated[bool, typer.Option(help="Also measure --pin none with Delegate.")] = True,
) -> None:
    """Apply a fleet that nearly fills the cluster, each group wanted in one rack, and count the pods."""
    if cause := run_until_signalled(_compare(seed, racks, shards, baseline)):
        raise typer.Exit(128 + cause)


async def _compare(seed: int, racks: int, shards: int, baseline: bool) -> None:
    fleet, nodes = mixed_fleet(racks, seed), racks * NODES_IN_RACK
    pods = [gpus for group in fleet for gpus in group.pod_gpus]
    typer.echo(
        f"{len(fleet)} groups of {len(pods)} pods want {sum(pods)} GPUs on {nodes} nodes, "
        f"{sum(pods) / (nodes * GPUS_ON_NODE):.1%} of all (seed {seed}).\n"
        f"Kubernetes {KUBERNETES_VERSION}, {shards} shards, {os.cpu_count()} cores, "
        f"{platform.system()} {platform.machine()}, Python {platform.python_version()}.\n"
    )
    runs = {"--pin auto, Hold": PLANNED} | ({"--pin none, Delegate": UNPINNED} if baseline else {})
    results = {name: await measure(fleet, racks, "--shards", str(shards), *runs[name]) for name in runs}
    Console(markup=False).print(_table(results))
    planned, _ = next(iter(results.values()))
    if not planned.meets_target:
        raise StormrayError(f"missed the target of {TARGET:.0%} of the groups whole and none partial")


async def measure(fleet: Sequence[Group], racks: int, *flags: str) -> tuple[Tally, float]:
    """On a fresh sandbox. Returns the tally, and the seconds from applying to the last change in a pod."""
    nodes = Topology(zones=1, racks=racks, nodes=NODES_IN_RACK, gpus=GPUS_ON_NODE).build()
    named = {f"group-{number}": group for number, group in enumerate(fleet)}
    sizes = {name: len(group.pod_gpus) for name, group in named.items()}
    async with Sandbox(nodes, crds=True) as sandbox, ControllerProcess(sandbox.controller_kubeconfig, *flags):
        client, applied = sandbox.client, time.monotonic()
        await asyncio.gather(
            *(client.create(STORMSERVICES, g.service(n, "default")) for n, g in named.items())
        )
        seen, changed = await _settled(client, sizes)
    return tally(sizes, seen.pods, {node.name: node.labels[RACK] for node in nodes}), changed - applied


async def _settled(client: Client, sizes: Mapping[str, int]) -> tuple[Snapshot, float]:
    started = changed = time.monotonic()
    before: set[tuple[str, str, bool]] = set()
    while (now := time.monotonic()) - started < DEADLINE_SECONDS:
        seen = await take_snapshot(client)
        state = {(pod.name, pod.node, pod.ready) for pod in seen.pods}
        if state != before:
            before, changed = state, now
        all_run = sum(pod.ready for pod in seen.pods) == sum(sizes.values())
        if all_run or (now - changed > QUIET_SECONDS and _all_decided(seen, sizes)):
            return seen, changed
        await asyncio.sleep(POLL_SECONDS)
    raise StormrayError(f"the fleet did not settle in {DEADLINE_SECONDS:g} s: {next(seen.obstacles(), '')}")


def _all_decided(seen: Snapshot, sizes: Mapping[str, int]) -> bool:
    """Each group is held or has all its pods, and each pod runs or was refused by the scheduler."""
    counts = Counter(pod.service for pod in seen.pods)
    held = sum(condition(group, "Placed").get("reason") == "Held" for group in seen.groups)
    short = sum(counts[service] < size for service, size in sizes.items())
    return short <= held and all(pod.ready or pod.obstacle for pod in seen.pods)


def _table(results: Mapping[str, tuple[Tally, float]]) -> Table:
    columns = [
        {
            "Groups whole in one rack": f"{each.whole} of {each.groups} ({each.whole / each.groups:.1%})",
            "Groups partial": each.partial,
            "Groups not started": each.groups - each.whole - each.partial,
            "GPUs in whole groups": each.gpus_serving,
            "GPUs held by partial groups": each.gpus_stranded,
            "Pods left Pending": each.pods_pending,
            "Seconds to settle": f"{seconds:.1f}",
        }
        for each, seconds in results.values()
    ]
    table = Table("", box=None, pad_edge=False)
    for name in results:
        table.add_column(name, justify="right")
    for row in columns[0]:
        table.add_row(row, *(str(column[row]) for column in columns))
    return table


if __name__ == "__main__":
    run_app(app, "packing")
