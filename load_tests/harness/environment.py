"""What one trial runs in: a namespace, nodes, a watch, and a contender with its controller."""

import asyncio
import contextlib
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass

from load_tests.harness.calls import Calls, read_calls, writes
from load_tests.harness.contenders import contender
from load_tests.harness.controller import ControllerReading, MeteredController
from load_tests.harness.plan import Trial
from load_tests.harness.pods import PodTracker, decode_pod
from load_tests.harness.processes import anonymous_memory, tree_memory
from load_tests.harness.settings import Settings
from load_tests.harness.workload import LoadService, Manifests, claim_template
from load_tests.mixed_fleet import GPUS_ON_NODE, NODES_IN_RACK
from load_tests.reference.installation import Installation, import_env
from load_tests.targets import Target
from load_tests.targets.leftovers import Leftovers, find_leftovers, remove_leftovers
from load_tests.targets.target import alongside
from reconciler.api.errors import StormrayError
from reconciler.api.views import View, decode_view
from reconciler.kube.cache.informer import Informer
from reconciler.kube.cache.store import Store
from reconciler.kube.resources import CLAIM_TEMPLATES, LEASES, NAMESPACES, PODS, SERVICE_ACCOUNTS
from stormray.launch import START_SECONDS
from stormray.sandbox import Topology

POLL_SECONDS = 0.02
LIST_SECONDS = 0.5
# The pause after a poll, for each second that it took.
REST_PER_SECOND = 4


@dataclass(frozen=True)
class Counters:
    """Every counter at one moment."""

    calls: Calls
    # Those of `calls` that the harness or a kubelet made.
    foreign: Calls
    lease_writes: int
    usage: ControllerReading
    harness_cpu: float
    # How many pods had been created, had become Ready, and had been deleted.
    created: int
    readied: int
    deleted: int
    at: float


class TrialEnvironment:
    """Sets a trial up and cleans up after it, and lets a scenario change the fleet, wait and read
    counters.
    """

    def __init__(
        self, target: Target, trial: Trial, settings: Settings, other: Installation | None = None
    ) -> None:
        """The controller is `other`'s, if that is given."""
        self.target, self.trial, self.settings, self._other = target, trial, settings, other
        self.namespace = f"stormray-load-{target.run_id}-{secrets.token_hex(2)}"
        self.manifests = Manifests(
            target, self.namespace, trial.policy, trial.operations, settings.dra, settings.max_unavailable
        )
        self.contender = contender(trial.contender, self.manifests)
        size, prefix = trial.size, f"{self.namespace.removeprefix('stormray-')}-"
        racks = size.nodes // NODES_IN_RACK // size.zones
        self.nodes = Topology(
            size.zones, racks, NODES_IN_RACK, size.gpus, prefix=prefix, dra=settings.dra
        ).build()
        self.pods = PodTracker()
        self.phase = "starting"
        # The controller before it had any work, and the CPU seconds that each actor then used a second.
        self.empty = ControllerReading(0, {})
        self.idle_cpu: dict[str, float] = {}
        self.empty_tree_memory = 0
        self._controller: MeteredController | None = None
        self._lease_writes = 0

    def __str__(self) -> str:
        return f"{self.phase}, {self.pods}" if self.pods.wanted else self.phase

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Whatever ends the block, the controller stops and all that the trial made is removed."""
        client = self.target.client
        leases: Store[View] = Store(self._count_lease_write)
        async with contextlib.AsyncExitStack() as stack:
            # A sandbox is thrown away whole, which is much quicker.
            if self.target.cluster.target != "sandbox":
                stack.push_async_callback(self._clear)
            stack.push_async_callback(self.stop_controller)
            self._informers = (
                Informer(client, PODS, decode_pod, self.pods.store, self.namespace, self.target.selector),
                Informer(client, LEASES, decode_view, leases, self.namespace, slim=True),
            )
            for informer in self._informers:
                await stack.enter_async_context(alongside(informer.run()))
            try:
                yield
            finally:
                self.phase = "cleaning up"

    async def prepare(self) -> None:
        client, metadata = self.target.client, {"name": self.namespace, "labels": self.target.labels}
        if self.target.cluster.real_nodes:
            self._require_capacity()
        # Emptying the last trial's namespace would count as this one's work.
        await self.poll(self._is_clear)
        await client.create(NAMESPACES, {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        for gpus in range(1, GPUS_ON_NODE + 1) if self.settings.dra else ():
            await client.create(CLAIM_TEMPLATES, claim_template(self.namespace, gpus))
        if self.trial.shards:
            await self.start_controller()
        if self.nodes:
            await self.target.add_nodes(self.nodes)
        await self.poll(lambda: client.find(SERVICE_ACCOUNTS, self.namespace, "default"))
        await self.until(lambda: all(each.synced.is_set() for each in self._informers))
        await self.controller_ready()
        # Every contender starts after the same pause. Its second part shows what an idle actor costs.
        await asyncio.sleep(self.settings.quiet / 2)
        first = await self.usage()
        await asyncio.sleep(self.settings.quiet)
        self.empty = await self.usage()
        self.empty_tree_memory = self.tree_memory()
        self.idle_cpu = {
            name: (each.cpu_seconds - first.actors[name].cpu_seconds) / (self.empty.at - first.at)
            for name, each in self.empty.actors.items()
        }

    async def start_controller(self) -> None:
        flags = ["--namespace", self.namespace, "--lease-namespace", self.namespace]
        flags += ["--shards", str(self.trial.shards)]
        if self.target.context:
            flags += ["--context", self.target.context]
        if self.trial.scenarios & {"node-loss", "scale-zone-loss"}:
            flags += [f"--{each}={self.settings.node_grace}" for each in ("node-grace", "repair-after")]
        elif "traffic" in self.trial.scenarios:
            flags += ["--max-moves", str(self.trial.size.services)]
        elif self.trial.contender == "affinity":
            # It stands for a controller that never moves a group.
            flags += ["--repair-after", "86400"]
        kubeconfig = self.target.controller_kubeconfig
        if other := self._other:
            controller = MeteredController(
                kubeconfig, *flags, env=other.env, python=other.python, cwd=other.folder
            )
        else:
            controller = MeteredController(kubeconfig, *flags, env=import_env())
        await controller.start()
        self._controller = controller

    async def controller_ready(self, seconds: float = START_SECONDS) -> None:
        if self._controller:
            await self._controller.lead(seconds)

    async def stop_controller(self) -> None:
        if self._controller:
            await self._controller.stop()
            self._keep_log(self._controller)
            self._controller = None

    async def restart_controller(self) -> None:
        """Kills it, and starts another, which stands by until the Leases of the first have expired."""
        if self._controller:
            await self._controller.kill()
            self._keep_log(self._controller)
            await self.start_controller()
            await self._controller.ready()

    async def usage(self) -> ControllerReading:
        """Empty while there is no controller, or one that has never been ready."""
        if self._controller and self._controller.was_ready:
            return await self._controller.read()
        return ControllerReading(time.monotonic(), {})

    def tree_memory(self) -> int:
        """In bytes, or 0 if it is not known."""
        return tree_memory(self._controller.pid) if self._controller else 0

    def anonymous_memory(self) -> int:
        """In bytes, or 0 if it is not known."""
        return anonymous_memory(self._controller.pid) if self._controller else 0

    async def read_counters(self) -> Counters:
        calls, usage, pods = await read_calls(self.target.client), await self.usage(), self.pods
        foreign = self.contender.sent + Counter({("DELETE", "pods"): pods.finished_deletions})
        counts = len(pods.created), len(pods.readied), len(pods.deleted)
        return Counters(
            calls, foreign, self._lease_writes, usage, time.process_time(), *counts, time.monotonic()
        )

    async def until(self, holds: Callable[[], object]) -> None:
        """How soon this returns is in no figure: times come from the watch."""
        while not holds():
            if self._controller:
                await self._controller.check()
            await asyncio.sleep(POLL_SECONDS)

    async def poll(self, holds: Callable[[], Awaitable[object]], timed: bool = False) -> None:
        """Asks less often the longer an answer takes, so that listing a large fleet does not hold it up.

        If the wait is `timed`, the pauses stay short, because the last one ends up in the figure.
        """
        while True:
            asked = time.monotonic()
            if await holds():
                return
            rest = 0 if timed else REST_PER_SECOND * (time.monotonic() - asked)
            if self._controller:
                await self._controller.check()
            await asyncio.sleep(max(min(LIST_SECONDS, self.settings.quiet), rest))

    async def converged(self) -> float:
        """When exactly the wanted pods came to exist, all Ready."""
        await self.until(lambda: not self.pods.unmet)
        return self.pods.met_at

    async def create(self, services: Sequence[LoadService]) -> None:
        self.phase = "creating"
        self.pods.expect(services)
        await self.contender.create(services)

    async def update(self, services: Sequence[LoadService]) -> None:
        self.phase = "updating"
        self.pods.expect(services)
        await self.contender.update(services)

    async def lose_nodes(self, names: Collection[str]) -> None:
        """Their pods no longer count. The harness reads each of those to mark it unready."""
        self.phase = "losing nodes"
        self.pods.write_off(names)
        self.contender.sent["GET", "pods"] += sum(pod.node in self.pods.lost for pod in self.pods.store)
        await self.target.lose_node(*names)

    async def settle(self) -> Counters:
        """The counters once every status is ready and nothing more is written."""
        await self.converged()
        self.phase = "waiting for statuses"
        await self.poll(self.contender.has_reported)
        return await self.fall_quiet()

    async def fall_quiet(self) -> Counters:
        self.phase = "waiting for quiet"
        last = await self.read_counters()
        while True:
            await asyncio.sleep(self.settings.quiet)
            now = await self.read_counters()
            if writes(now.calls) == writes(last.calls):
                return now
            last = now

    def _keep_log(self, controller: MeteredController) -> None:
        if path := self.settings.controller_log:
            with path.open("a", encoding="utf-8") as log:
                log.write(controller.log)

    def _require_capacity(self) -> None:
        capacity, pods = (
            sum(int(node.resources.get("pods", 0)) for node in self.target.nodes),
            self.trial.size.pods,
        )
        if pods > capacity:
            raise StormrayError(
                f"the real nodes take {capacity} pods, not {pods}; lower --services or --groups"
            )

    async def _clear(self) -> None:
        found = await find_leftovers(self.target.client, self.target.run_id)
        await remove_leftovers(self.target.client, Leftovers([], found.namespaces))
        await self.target.remove_nodes()

    async def _is_clear(self) -> bool:
        return not await self.target.client.list(NAMESPACES, labels=self.target.selector)

    def _count_lease_write(self, *_: View | None) -> None:
        self._lease_writes += 1
