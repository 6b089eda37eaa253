"""The scenario `make-room`: a large group arrives in a fragmented fleet, and small ones move for it.

The simulated kubelet holds each stage until it has been drawn. Every decision is the controller's.
"""

import asyncio
import contextlib
from collections.abc import Callable

from rich.console import Console

from reconciler.api.jsontypes import Json
from reconciler.kube.resources import PODS, STORMSERVICES
from stormray.common.manifests import Manifest
from stormray.demo import prerequisites
from stormray.demo.picture import Picture
from stormray.demo.progress import StepDisplay
from stormray.demo.show import NotReady, load, start_controller, start_sandbox, until
from stormray.demo.snapshot import DemoSnapshot, is_ready, take_snapshot
from stormray.launch import ControllerProcess
from stormray.sandbox import GPU, Sandbox, Topology

# On a terminal, each picture stays this long before the next step.
PAUSE_SECONDS = 3.0
# One group of each small service is in the way, and both move at once.
MOVES = 2
_FLEET = Topology(zones=2, racks=2, nodes=2, gpus=8)
# What the batch job takes of a rack's nodes. It leaves room for one group of each small service.
_BATCH_GPUS = (2, 8)


async def make_room(timeout: float, console: Console) -> None:
    demands, _ = load(None, "make-room.yaml")
    *small, large = (each.manifest for each in demands)
    progress = StepDisplay(console)
    async with contextlib.AsyncExitStack() as stack:
        sandbox = await start_sandbox(stack, _FLEET.build(), progress)
        await prerequisites.prepare(sandbox.client, demands, ())
        batch = await _start_batch_job(sandbox)
        controller = await start_controller(stack, sandbox, progress, "--max-moves", str(MOVES))
        scenario = _Scenario(sandbox, controller, console, timeout)
        try:
            await scenario.fragment(small, batch)
            await scenario.admit(large)
        except NotReady:
            scenario.draw(await take_snapshot(sandbox.client))
            raise


class _Scenario:
    """The stages, each a line and a picture."""

    def __init__(
        self, sandbox: Sandbox, controller: ControllerProcess, console: Console, timeout: float
    ) -> None:
        self._sandbox, self._controller, self._console, self._timeout = sandbox, controller, console, timeout
        self._client, self._progress = sandbox.client, StepDisplay(console)
        self._picture: Picture | None = None

    async def fragment(self, services: list[Manifest], batch: list[str]) -> None:
        with self._progress.step("Starting small groups around a batch job"):
            for each in services:
                await prerequisites.create(self._client, STORMSERVICES, each)
                seen = await self._until(lambda seen: seen.ready)
            for name in batch:
                await self._client.delete(PODS, "default", name, grace=0)
            self._progress.say(
                f"{len(seen.groups)} movable groups started around a batch job, which has ended"
            )
        total = len(self._sandbox.nodes) * _FLEET.gpus
        free = total - sum(pod.gpus for pod in seen.pods)
        self._progress.note(f"{free} of {total} GPUs are free, but no rack is empty")
        await self._show(seen)

    async def admit(self, large: Manifest) -> None:
        kubelet, step = self._sandbox.kubelet, self._progress.step
        serving = {each["metadata"]["name"] for each in await self._client.list(PODS)}
        with kubelet.keep_terminating(serving):
            with kubelet.keep_unready(lambda pod: pod["metadata"]["name"] not in serving):
                with step("A group arrives that needs a whole rack. Successors start first"):
                    await prerequisites.create(self._client, STORMSERVICES, large)
                    seen = await self._until(_successors_start)
                await self._show(seen)
            with step("The successors are Ready, and only now do the old groups go"):
                seen = await self._until(lambda seen: sum(pod.terminating for pod in seen.pods) == MOVES)
            await self._show(seen)
        with step("Waiting for the large group"):
            seen = await self._until(lambda seen: seen.ready)
            ready = f"{sum(map(is_ready, seen.groups))} of {len(seen.groups)} groups are Ready"
            self._progress.say(f"The large group has its rack, and {ready}")
        self.draw(seen)

    def draw(self, seen: DemoSnapshot) -> None:
        self._picture = Picture(self._sandbox.nodes, seen, self._picture)
        self._console.print()
        self._console.print(self._picture)

    async def _show(self, seen: DemoSnapshot) -> None:
        self.draw(seen)
        self._console.print()
        await asyncio.sleep(PAUSE_SECONDS if self._console.is_terminal else 0)

    async def _until(self, is_done: Callable[[DemoSnapshot], bool]) -> DemoSnapshot:
        return await until(self._client, self._controller, is_done, self._timeout)


def _successors_start(seen: DemoSnapshot) -> bool:
    bound = {pod.group for pod in seen.pods if pod.node}
    return bool(seen.nominations) and sum(move.successor in bound for move in seen.moves) == MOVES


async def _start_batch_job(sandbox: Sandbox) -> list[str]:
    """Another owner's pods, which fill most of every rack. Returns their names."""
    pods = [
        _batch_pod(node.name, _BATCH_GPUS[number % _FLEET.nodes]) for number, node in enumerate(sandbox.nodes)
    ]
    return [(await sandbox.client.create(PODS, pod))["metadata"]["name"] for pod in pods]


def _batch_pod(node: str, gpus: int) -> Json:
    worker = {"name": "worker", "image": "example.com/batch:1", "resources": {"limits": {GPU: str(gpus)}}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"batch-{node}", "namespace": "default"},
        "spec": {"nodeName": node, "containers": [worker]},
    }
