"""The sandbox as a whole."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Coroutine, Iterable
from typing import Any, NoReturn, Self

from reconciler.api.crds import definitions
from reconciler.api.errors import one_line
from reconciler.api.jsontypes import Json
from reconciler.kube.access import Access
from reconciler.kube.client import Client
from reconciler.kube.install import install_crds
from reconciler.kube.resources import DEVICE_CLASSES
from stormray.sandbox import dra as driver
from stormray.sandbox import journal as etcd_journal
from stormray.sandbox.audit import AuditLog, Request
from stormray.sandbox.binaries import ensure_binaries
from stormray.sandbox.control_plane import SERVERS, ControlPlane, Flags
from stormray.sandbox.errors import SandboxError
from stormray.sandbox.identity import ADMIN, CONTROLLER, KUBELET
from stormray.sandbox.kubelet import Kubelet
from stormray.sandbox.nodes import Nodes
from stormray.sandbox.processes import guarded_processes
from stormray.sandbox.topology import SimNode

log = logging.getLogger(__name__)

_UNLIMITED = 1_000_000
_NODE_LIFECYCLE = {"node-lifecycle-controller", "nodelifecycle", "*"}
_HEARTBEAT_SECONDS = 1.0


def unlimited_client(kubeconfig: str, context: str | None = None) -> Client:
    """A client without a rate limit of its own."""
    return Client(Access(kubeconfig, context, qps=_UNLIMITED, burst=_UNLIMITED))


class Sandbox:
    """A real control plane with simulated nodes, for the length of an `async with`.

    `crds` is True for Stormray's, or the definitions to install instead. They go in before
    kube-controller-manager starts, whose garbage collector finds later ones only after 30 s.
    `controllers` names more of that program's controllers, and `flags` adds flags by program.
    `dra` stands in for NVIDIA's DRA driver. It is implied if one of the first nodes has `dra_gpus`.
    """

    def __init__(
        self,
        nodes: Iterable[SimNode] = (),
        *,
        crds: bool | Iterable[Json] = False,
        audit: bool = False,
        journal: bool = False,
        controllers: Iterable[str] = (),
        flags: Flags | None = None,
        dra: bool = False,
    ) -> None:
        self._first_nodes = list(nodes)
        self._crds = crds
        self._audit = audit
        self._controllers = list(controllers)
        self._journal = journal
        self._flags = dict(flags or {})
        if journal:
            for program, needed in etcd_journal.FLAGS.items():
                self._flags[program] = {**needed, **self._flags.get(program, {})}
        self._dra = dra or any(node.dra_gpus for node in self._first_nodes)
        if self._dra:
            self._controllers.append(driver.CONTROLLER)
            for program in SERVERS[1:]:
                own = self._flags.get(program, {})
                gates = ",".join(filter(None, (driver.FEATURE_GATE, str(own.get("feature-gates", "")))))
                self._flags[program] = {**own, "feature-gates": gates}
        if unknown := sorted(self._flags.keys() - set(SERVERS)):
            raise SandboxError(f"the sandbox runs no {unknown[0]}; it takes flags for {', '.join(SERVERS)}")
        self._stack = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        self._failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        boot = asyncio.create_task(self._boot(), name="sandbox boot")
        try:
            outcomes: list[asyncio.Future[Any]] = [boot, self._failure]
            await asyncio.wait(outcomes, return_when=asyncio.FIRST_COMPLETED)
            if self._failure.done():
                raise self._failure.result()
            boot.result()
        except BaseException:
            await _stop(boot)
            await self._stack.aclose()
            raise
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self._stack.aclose()
        if kind is None and self._failure.done():
            raise self._failure.result()

    async def run_forever(self) -> NoReturn:
        """Waits until it is cancelled. Raises SandboxError if a part of the sandbox dies first."""
        raise await asyncio.shield(self._failure)

    @property
    def nodes(self) -> list[SimNode]:
        return sorted(self.simulated.by_name.values(), key=lambda node: node.name)

    async def add_nodes(self, nodes: Iterable[SimNode]) -> None:
        await self.simulated.add(nodes)

    async def remove_nodes(self, nodes: Iterable[SimNode | str]) -> None:
        """Deletes the nodes, and then their pods without a grace period, as Kubernetes would."""
        await self.simulated.remove(node if isinstance(node, str) else node.name for node in nodes)

    async def lose_node(self, name: str) -> None:
        """The node goes silent, and is at once marked unreachable and tainted, with its pods unready."""
        await self.simulated.lose(name)

    async def recover_node(self, name: str) -> None:
        await self.simulated.recover(name)

    def process_ids(self) -> dict[str, int]:
        """Of the control plane's programs that are running, by name."""
        return self._processes.ids()

    async def kill_api_server(self) -> None:
        """It stays down until `restart_api_server`. etcd keeps the data."""
        await self._plane.kill_api_server()

    async def restart_api_server(self) -> None:
        """Kills it if it runs, and returns once a new one is ready at the same address."""
        await self._plane.restart_api_server()

    def api_server_frozen(self) -> contextlib.AbstractContextManager[None]:
        """Within the block its connections stay open, and nothing is answered."""
        return self._plane.api_server_frozen()

    def changes(self) -> AsyncIterator[etcd_journal.Change]:
        """Every change since the start, of every kind, in order. It goes on while the API server is down."""
        if not self._journal:
            raise SandboxError("this sandbox keeps no journal; start it with journal=True")
        return etcd_journal.changes(self._plane.etcd_socket)

    def requests(self, user: str | None = None) -> list[Request]:
        """The audit log, oldest first: all of it, or one user's part, such as `CONTROLLER`'s."""
        if not self._audit:
            raise SandboxError("this sandbox keeps no audit log; start it with audit=True")
        return [request for request in self._log.requests() if user in (None, request.user)]

    async def _boot(self) -> None:
        binaries = await ensure_binaries()
        processes = self._processes = await self._stack.enter_async_context(guarded_processes())
        plane = self._plane = ControlPlane(processes, binaries, self._flags)
        self.folder = processes.folder
        self.server = plane.server
        self.kubectl = str(binaries.kubectl)
        self.kubeconfig = str(plane.identity.kubeconfig(ADMIN))
        self.controller_kubeconfig = str(plane.identity.kubeconfig(CONTROLLER))
        self.access = Access(kubeconfig=self.kubeconfig)
        self.controller_access = Access(kubeconfig=self.controller_kubeconfig)
        self._log = AuditLog(self.folder / "audit.log")
        self._supervise("control plane", processes.watch())
        await plane.start_api_server(self._log if self._audit else None)

        self.client, node_client = [
            await self._stack.enter_async_context(unlimited_client(str(plane.identity.kubeconfig(user))))
            for user in (ADMIN, KUBELET)
        ]
        self.kubelet = Kubelet(node_client)
        self.simulated = Nodes(node_client, self.kubelet)
        self._supervise("kubelet", self.kubelet.run())
        crds = definitions() if self._crds is True else list(self._crds or ())
        if self._dra and driver.COMPUTE_DOMAIN_CRD["metadata"]["name"] not in [
            e["metadata"]["name"] for e in crds
        ]:
            crds.append(driver.COMPUTE_DOMAIN_CRD)
        await install_crds(self.client, crds)
        if self._dra:
            for device_class in driver.device_classes():
                await self.client.create(DEVICE_CLASSES, device_class)
            self._supervise("DRA driver", driver.make_channel_templates(node_client))
        await self.add_nodes(self._first_nodes)
        await plane.start_controllers(self._controllers)
        if _NODE_LIFECYCLE.intersection(self._controllers):
            self._supervise("node heartbeats", self.simulated.send_heartbeats(_HEARTBEAT_SECONDS))
        await self.kubelet.synced.wait()

    def _supervise(self, name: str, work: Coroutine[Any, Any, None]) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            if task.cancelled() or (error := task.exception()) is None or self._failure.done():
                return
            if not isinstance(error, SandboxError):
                log.error("the sandbox's %s failed", name, exc_info=error)
                error = SandboxError(f"the sandbox's {name} failed: {one_line(error)}")
            self._failure.set_result(error)

        task = asyncio.create_task(work, name=f"sandbox {name}")
        task.add_done_callback(ended)
        self._stack.push_async_callback(_stop, task)


async def _stop(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
