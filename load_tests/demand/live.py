"""An excerpt played on a sandbox, against the real `stormray run` on Ray."""

import asyncio
import contextlib
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from load_tests.demand.excerpt import Excerpt, Key, key_of
from load_tests.demand.observer import Observer
from load_tests.demand.tally import SAMPLES_PER_STEP, Sample, Tally, Terms
from load_tests.reference.installation import import_env
from load_tests.results import Cluster
from load_tests.targets.limits import RAISED
from load_tests.targets.target import alongside, server_version
from reconciler.api.cluster_views import Node, PriorityClass
from reconciler.api.jsontypes import Json
from reconciler.kube.resources import PRIORITY_CLASSES, STORMSERVICES
from reconciler.plan.conditions import Type
from reconciler.plan.roleset.status_summary import summary_of
from stormray.common.manifests import Manifest
from stormray.demo import prerequisites
from stormray.demo.demand import demand_of
from stormray.inventory.snapshot import ClusterSnapshot, read_cluster
from stormray.launch import ControllerProcess
from stormray.sandbox import Sandbox, SimNode

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class LiveOutcome:
    """What the controller did, and the cluster as it was when the clock started."""

    tally: Tally
    start: ClusterSnapshot
    cluster: Cluster


class LiveRun:
    """Fills the fleet with the first demand, and then starts the clock and scales the services on time."""

    def __init__(self, excerpt: Excerpt, terms: Terms) -> None:
        self._excerpt, self._terms = excerpt, terms
        self._wanted: dict[Key, int] = {}
        # What it is doing, for a progress display.
        self.state = "starting the control plane"

    async def run(self) -> LiveOutcome:
        async with contextlib.AsyncExitStack() as stack:
            box = Sandbox(map(_simulated, self._excerpt.nodes), crds=True, flags=RAISED)
            self._client = (await stack.enter_async_context(box)).client
            self._observer = Observer(self._client, self._excerpt)
            for work in (box.run_forever, self._observer.run):
                await stack.enter_async_context(alongside(work()))
            await self._create_services()
            self.state = "starting the controller"
            self._controller = ControllerProcess(
                box.controller_kubeconfig, *_flags(self._terms), env=import_env()
            )
            await stack.enter_async_context(self._controller)
            self.state = "filling the fleet"
            await self._fill()
            start = await read_cluster(self._client)
            running = {pod.uid for pod in start.pods}
            delay = self._terms.start_seconds / self._terms.speed
            box.kubelet.delay_start(delay, lambda pod: pod["metadata"]["uid"] not in running)
            version = await server_version(self._client)
            return LiveOutcome(
                await self._play(), start, Cluster(target="sandbox", version=version, limits=dict(RAISED))
            )

    async def _create_services(self) -> None:
        for view in self._excerpt.priority_classes:
            if await self._client.find(PRIORITY_CLASSES, None, view.name) is None:
                await self._client.create(PRIORITY_CLASSES, _priority_class(view))
        manifests = [each.manifest for each in self._excerpt.services.values()]
        await prerequisites.prepare(
            self._client, [demand_of(_with(each, replicas=1)) for each in manifests], ()
        )
        for each in manifests:
            await prerequisites.create(self._client, STORMSERVICES, _with(each, replicas=0, movable=False))

    async def _fill(self) -> None:
        """Leaves nothing that a snapshot of the pods would not show: no wait, nomination or earlier move."""
        services, first = self._excerpt.services, self._excerpt.first_replicas
        for gpus in sorted({each.gpus for each in services.values()}, reverse=True):
            await self._scale({key: count for key, count in first.items() if services[key].gpus == gpus})
            await self._until(self._has_settled)
        placed = Counter(self._observer.placed().values())
        await self._scale({key: placed[key] for key in services})
        await self._until(lambda: self._has_settled() and len(self._observer.pods) == self._wanted_pods)
        for key, each in services.items():
            own = each.manifest.body["spec"].get("movable")
            await self._client.patch(STORMSERVICES, *key, {"spec": {"movable": own}})

    async def _play(self) -> Tally:
        excerpt, observer, speed = self._excerpt, self._observer, self._terms.speed
        running, changes = set(observer.placed()), deque(excerpt.changes)
        samples, began = list[Sample](), time.monotonic()
        for number in range(excerpt.steps * SAMPLES_PER_STEP):
            moment = (number + 0.5) * excerpt.step / SAMPLES_PER_STEP
            while changes and (due := changes[0].seconds) <= moment:
                await asyncio.sleep(began + due / speed - time.monotonic())
                together = [changes.popleft() for _ in range(sum(each.seconds == due for each in changes))]
                await self._scale({key_of(each): each.replicas for each in together})
            await asyncio.sleep(began + moment / speed - time.monotonic())
            await self._check()
            samples.append(seen := observer.sample(self._wanted))
            self.state = (
                f"step {number // SAMPLES_PER_STEP + 1} of {excerpt.steps}: {seen.wanted:g} GPUs are wanted "
                f"and {seen.waiting:g} wait; moves so far: {len(observer.successors)}"
            )
        starts = observer.started - running - observer.successors.keys()
        return Tally(len(starts), len(observer.successors), samples, excerpt.step)

    async def _scale(self, replicas: Mapping[Key, int]) -> None:
        """The simulator frees what a moment's scale-ins free before it places anything, so those go first."""
        fewer = {key: count for key, count in replicas.items() if count < self._wanted.get(key, 0)}
        more = {key: count for key, count in replicas.items() if count > self._wanted.get(key, 0)}
        self._wanted |= replicas
        for batch in (fewer, more):
            await asyncio.gather(
                *(
                    self._client.patch(STORMSERVICES, *key, {"spec": {"replicas": n}})
                    for key, n in batch.items()
                )
            )

    @property
    def _wanted_pods(self) -> int:
        return sum(count * self._excerpt.services[key].pods for key, count in self._wanted.items())

    def _has_settled(self) -> bool:
        """Whether the wanted groups exist, and each is Ready or has been found not to fit."""
        summaries = [summary_of(each.status) for each in self._observer.rolesets]
        decided = all(each.ready or (Type.PLACED, "False") in each.conditions for each in summaries)
        return decided and len(summaries) == sum(self._wanted.values())

    async def _until(self, holds: Callable[[], bool]) -> None:
        while not holds():
            await self._check()
            await asyncio.sleep(_POLL_SECONDS)

    async def _check(self) -> None:
        if not self._controller.running:
            raise await self._controller.failure()


def _flags(terms: Terms) -> list[str]:
    flags = ["--starvation-after", repr(terms.config.starvation_after), *["--movable"] * terms.movable]
    return flags if terms.max_moves is None else [*flags, "--max-moves", str(terms.max_moves)]


def _with(manifest: Manifest, **fields: object) -> Manifest:
    return replace(manifest, body=manifest.body | {"spec": manifest.body["spec"] | fields})


def _simulated(node: Node) -> SimNode:
    resources = {name: f"{amount}m" if name == "cpu" else str(amount) for name, amount in node.allocatable}
    taints = [{"key": each.key, "effect": each.effect, "value": each.value} for each in node.taints]
    return SimNode(node.name, node.labels, resources, taints)


def _priority_class(view: PriorityClass) -> Json:
    return {
        "apiVersion": PRIORITY_CLASSES.api_version,
        "kind": PRIORITY_CLASSES.kind,
        "metadata": {"name": view.name},
        "value": view.value,
        "globalDefault": view.default,
        "preemptionPolicy": "PreemptLowerPriority" if view.preempts else "Never",
    }
