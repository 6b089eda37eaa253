"""The demo's steps, in order."""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from importlib import resources

from rich.console import Console

from reconciler.api.errors import StormrayError
from reconciler.api.keys import GROUP
from reconciler.kube.client import Client
from reconciler.kube.resources import OUR_KINDS
from stormray.common.manifests import Manifest, ManifestError, parse_manifests, read_manifests
from stormray.demo import prerequisites
from stormray.demo.demand import MAX_PODS, ManifestDemand, demand_of
from stormray.demo.nodes import nodes_for
from stormray.demo.picture import Picture
from stormray.demo.progress import StepDisplay
from stormray.demo.snapshot import DemoSnapshot, is_ready, take_snapshot
from stormray.launch import ControllerProcess
from stormray.sandbox import Sandbox
from stormray.sandbox.binaries import KUBERNETES_VERSION, ensure_binaries

POLL_SECONDS = 0.25
# A failure that the controller reports for this long is not about to pass.
FAILURE_SECONDS = 3.0
SHARDS = 2


def load(path: str | None) -> tuple[list[ManifestDemand], list[Manifest]]:
    """A file's workloads and its other objects. Without a file, the demo's own service."""
    if path is None:
        own = resources.files("stormray.demo") / "service.yaml"
        manifests = parse_manifests(own.read_bytes(), own.name)
    else:
        manifests = read_manifests(path)
    for each in manifests:
        # AIBrix has other kinds in this group, so only a near miss is taken for a mistake.
        for kind in OUR_KINDS if each.body["apiVersion"].startswith(f"{GROUP}/") else ():
            if each.kind != kind and each.kind.lower().removesuffix("s") == kind.lower():
                raise each.error(f"kind must be spelt {kind}", "kind")
    demands = [demand_of(each) for each in manifests if each.kind in OUR_KINDS]
    if not demands:
        kinds = ", ".join(map(ascii, sorted({each.kind for each in manifests})[:5]))
        problem = f"holds no StormService, RoleSet or PodSet, but has the kinds {kinds}"
        raise ManifestError(manifests[0].source, None, problem)
    if (total := sum(len(demand.pods) for demand in demands)) > MAX_PODS:
        problem = f"asks for {total:,} pods, and the demo runs at most {MAX_PODS:,}"
        raise ManifestError(manifests[0].source, None, problem)
    return demands, [each for each in manifests if each.kind not in OUR_KINDS]


async def show(
    demands: Sequence[ManifestDemand], others: Sequence[Manifest], timeout: float, console: Console
) -> None:
    progress, nodes = StepDisplay(console), nodes_for(demands)
    workloads = [demand.manifest for demand in demands]
    async with contextlib.AsyncExitStack() as stack:
        with progress.step("Starting a Kubernetes control plane"):
            await ensure_binaries(progress.note)
            client = (sandbox := await stack.enter_async_context(Sandbox(nodes, crds=True))).client
            progress.say(f"Kubernetes {KUBERNETES_VERSION} is up, with {len(nodes)} simulated nodes")
        for skipped in await prerequisites.prepare(client, demands, others):
            progress.note(f"left out {skipped}, which the sandbox cannot provide")
        for each in workloads:
            await prerequisites.create(client, OUR_KINDS[each.kind], each, dry_run=True)

        with progress.step("Starting Stormray on Ray"):
            controller = ControllerProcess(sandbox.controller_kubeconfig, "--shards", str(SHARDS))
            await stack.enter_async_context(controller)
            progress.say(f"Stormray is running on Ray, with {SHARDS} shards and a placement actor")
        with progress.step("Applying"):
            for each in workloads:
                await prerequisites.create(client, OUR_KINDS[each.kind], each)
            progress.say(f"Applied {workloads[0] if len(workloads) == 1 else f'{len(workloads)} objects'}")
        try:
            with progress.step("Waiting for pods"):
                wanted = sum(len(demand.pods) for demand in demands)
                await _until_ready(client, controller, wanted, timeout, progress)
        except NotReady:
            _draw(console, sandbox, await take_snapshot(client))
            raise
        _draw(console, sandbox, await take_snapshot(client))


class NotReady(StormrayError):
    """The workloads failed, or did not become Ready in time."""


async def _until_ready(
    client: Client, controller: ControllerProcess, wanted: int, timeout: float, progress: StepDisplay
) -> None:
    started = last_clean = time.monotonic()
    while True:
        seen, now = await take_snapshot(client), time.monotonic()
        groups, pods = sum(map(is_ready, seen.groups)), sum(pod.ready for pod in seen.pods)
        progress.say(f"{groups} of {len(seen.groups)} groups and {pods} of {wanted} pods are Ready")
        failure = next(seen.failures(), None)
        if failure is None:
            if seen.ready:
                return
            last_clean = now
        elif now - last_clean > FAILURE_SECONDS:
            raise NotReady(failure)
        if not controller.running:
            raise await controller.failure()
        if now - started > timeout:
            raise NotReady(f"not Ready after {timeout:g} s: {next(seen.obstacles(), 'pods are starting')}")
        await asyncio.sleep(POLL_SECONDS)


def _draw(console: Console, sandbox: Sandbox, seen: DemoSnapshot) -> None:
    if seen.groups:
        console.print()
        console.print(Picture(sorted(sandbox.nodes, key=lambda node: (len(node.name), node.name)), seen))
