"""The demo's steps, in order. Other scenarios begin with the same ones."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence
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
from stormray.sandbox import Sandbox, SimNode
from stormray.sandbox.binaries import KUBERNETES_VERSION, ensure_binaries

POLL_SECONDS = 0.25
# A failure that the controller reports for this long is not about to pass.
FAILURE_SECONDS = 3.0
SHARDS = 2


def load(path: str | None, own: str = "service.yaml") -> tuple[list[ManifestDemand], list[Manifest]]:
    """A file's workloads and its other objects. Without a file, those of the demo's `own`."""
    if path is None:
        manifests = parse_manifests((resources.files("stormray.demo") / own).read_bytes(), own)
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
        client = (sandbox := await start_sandbox(stack, nodes, progress)).client
        for skipped in await prerequisites.prepare(client, demands, others):
            progress.note(f"left out {skipped}, which the sandbox cannot provide")
        for each in workloads:
            await prerequisites.create(client, OUR_KINDS[each.kind], each, dry_run=True)

        controller = await start_controller(stack, sandbox, progress)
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


async def start_sandbox(
    stack: contextlib.AsyncExitStack, nodes: Sequence[SimNode], progress: StepDisplay
) -> Sandbox:
    with progress.step("Starting a Kubernetes control plane"):
        await ensure_binaries(progress.note)
        sandbox = await stack.enter_async_context(Sandbox(nodes, crds=True))
        progress.say(f"Kubernetes {KUBERNETES_VERSION} is up, with {len(nodes)} simulated nodes")
    return sandbox


async def start_controller(
    stack: contextlib.AsyncExitStack, sandbox: Sandbox, progress: StepDisplay, *flags: str
) -> ControllerProcess:
    with progress.step("Starting Stormray on Ray"):
        controller = ControllerProcess(sandbox.controller_kubeconfig, "--shards", str(SHARDS), *flags)
        await stack.enter_async_context(controller)
        progress.say(f"Stormray is running on Ray, with {SHARDS} shards and a placement actor")
    return controller


class NotReady(StormrayError):
    """The workloads failed, or did not become Ready in time."""


async def _until_ready(
    client: Client, controller: ControllerProcess, wanted: int, timeout: float, progress: StepDisplay
) -> None:
    def is_done(seen: DemoSnapshot) -> bool:
        groups, pods = sum(map(is_ready, seen.groups)), sum(pod.ready for pod in seen.pods)
        progress.say(f"{groups} of {len(seen.groups)} groups and {pods} of {wanted} pods are Ready")
        return seen.ready

    await until(client, controller, is_done, timeout)


async def until(
    client: Client, controller: ControllerProcess, is_done: Callable[[DemoSnapshot], bool], timeout: float
) -> DemoSnapshot:
    """The first snapshot that `is_done`. Raises NotReady, with the reason, if there will be none."""
    started = last_clean = time.monotonic()
    while True:
        seen, now = await take_snapshot(client), time.monotonic()
        done, failure = is_done(seen), next(seen.failures(), None)
        if failure is None:
            if done:
                return seen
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
