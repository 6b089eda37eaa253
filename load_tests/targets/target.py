"""What a load run needs of a cluster."""

import asyncio
import contextlib
import dataclasses
import secrets
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from typing import Any, Final, Literal

import msgspec

from load_tests.results import Cluster
from reconciler.api.jsontypes import Json
from reconciler.kube.client import Client
from stormray.sandbox import SimNode
from stormray.sandbox.nodes import Nodes

# On everything that a run creates. Its value is the run's ID.
RUN_LABEL: Final = "stormray.dev/load-run"
# The taint of simulated nodes.
SIMULATED: Final = "stormray.dev/simulated"
PAUSE_IMAGE: Final = "registry.k8s.io/pause:3.10"


@dataclass(frozen=True)
class Choice:
    """A cluster as the command line names it. `kubeconfig` means an existing one."""

    target: Literal["sandbox", "kind"] = "sandbox"
    kubeconfig: str | None = None
    context: str | None = None
    # The user's word that the existing cluster is one for tests.
    allow_existing: bool = False
    kind_name: str = "stormray-load"
    real_nodes: bool = False


@dataclass(kw_only=True)
class Target:
    # An administrator's, with no rate limit, and with connections that the simulated nodes do not share.
    client: Client
    kubeconfig: str
    controller_kubeconfig: str
    # Of both kubeconfigs. None is the current one.
    context: str | None = None
    cluster: Cluster
    simulated: Nodes
    # The process IDs of the control plane's programs by name, where they are this machine's.
    processes: Callable[[], dict[str, int]] = dict
    run_id: str = field(default_factory=lambda: secrets.token_hex(4))

    @property
    def labels(self) -> dict[str, str]:
        return {RUN_LABEL: self.run_id}

    @property
    def selector(self) -> str:
        return f"{RUN_LABEL}={self.run_id}"

    @property
    def node_selector(self) -> dict[str, str]:
        """Every load pod needs this, and `tolerations`."""
        return self.labels

    @property
    def tolerations(self) -> list[Json]:
        return [{"key": SIMULATED, "operator": "Exists"}]

    @property
    def nodes(self) -> list[SimNode]:
        return sorted(self.simulated.by_name.values(), key=lambda node: node.name)

    async def add_nodes(self, nodes: Iterable[SimNode]) -> None:
        """Labelled and tainted as this run's. Returns once pods can be scheduled to them."""
        await self.simulated.add(map(self._ours, nodes))

    async def remove_nodes(self, names: Iterable[str] | None = None) -> None:
        """With their pods. By default, all of them."""
        await self.simulated.remove(list(self.simulated.by_name) if names is None else names)

    async def lose_node(self, name: str) -> None:
        """It goes silent, and is at once marked unreachable and tainted, with its pods unready."""
        await self.simulated.lose(name)

    async def recover_node(self, name: str) -> None:
        await self.simulated.recover(name)

    def _ours(self, node: SimNode) -> SimNode:
        taint = {"key": SIMULATED, "effect": "NoSchedule"}
        return dataclasses.replace(node, labels={**node.labels, **self.labels}, taints=[*node.taints, taint])


async def server_version(client: Client) -> str:
    return str(msgspec.json.decode(await client.transport.request("GET", "/version"))["gitVersion"])


@contextlib.asynccontextmanager
async def alongside(work: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Runs `work` for the length of the block. Its failure ends the block, and is raised as it is."""
    try:
        async with asyncio.TaskGroup() as tasks:
            task = tasks.create_task(work, name="load target")
            yield
            task.cancel()
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        failure = group.exceptions[0]
    else:
        return
    raise failure
