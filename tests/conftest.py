"""One sandbox serves each lane of the run. Each test gets its own namespace and nodes in it."""

import asyncio
import contextlib
import itertools
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from pathlib import Path

import pytest

from reconciler.kube.client import Client
from reconciler.kube.errors import NotFound
from reconciler.kube.resources import (
    LEASES,
    NAMESPACES,
    NODES,
    OUR_KINDS,
    PODS,
    RESOURCE_SLICES,
    ROLESCALERS,
    SERVICE_ACCOUNTS,
    Resource,
)
from stormray.sandbox import Sandbox, SimNode
from tests.support.dumps import Desk
from tests.support.shared_controller import CONSTRAINTS, adding, seen_by_placement
from tests.support.waiting import eventually

AddNodes = Callable[[Iterable[SimNode]], Awaitable[list[SimNode]]]

_numbers = itertools.count(1)
# `make test` runs these beside each other and beside the remaining packages. The lanes take about as long.
_LANES = {
    "first": {"e2e", "compat", "kube", "ray_job"},
    "second": {"api", "deploy", "docs", "inventory", "restarts", "sandbox", "simulate", "topology"},
}
_LONG_LANES = {
    "first": {"actors", "compat", "deploy", "e2e", "ray_job", "upgrade"},
    "second": {"api", "autoscaling", "restarts", "sandbox", "simulate"},
}
_TESTS = Path(__file__).parent


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        package = item.path.relative_to(_TESTS).parts[0]
        lanes = _LONG_LANES if item.get_closest_marker("long") else _LANES
        lane = next((name for name, packages in lanes.items() if package in packages), "third")
        item.add_marker(pytest.mark.xdist_group(lane))


@pytest.fixture(scope="session", autouse=True)
def _no_ambient_cluster(tmp_path_factory: pytest.TempPathFactory):
    """Code that is given no kubeconfig must not find the developer's cluster."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(tmp_path_factory.getbasetemp() / "no-kubeconfig"))
        patch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def _lazier_collectors():
    """The sandbox's programs trade memory for the processor, which the lanes are short of."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GOGC", "300")
        yield


@pytest.fixture(autouse=True)
def _signals_as_they_were():
    """A command that runs in this process ignores them at its end, and later children would inherit that."""
    handlers = {each: signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    yield
    for each, handler in handlers.items():
        if signal.getsignal(each) is signal.SIG_IGN:
            signal.signal(each, handler)


@pytest.fixture(scope="session")
async def sandbox() -> AsyncIterator[Sandbox]:
    flags = {"kube-apiserver": {"enable-admission-plugins": "OwnerReferencesPermissionEnforcement"}}
    async with Sandbox(crds=True, audit=True, flags=flags) as box:
        yield box


@pytest.fixture(scope="session")
def client(sandbox: Sandbox) -> Client:
    return sandbox.client


@pytest.fixture
async def namespace(sandbox: Sandbox, client: Client) -> AsyncIterator[str]:
    """A new namespace. Afterwards it is emptied, and the kubelet's rules are undone."""
    name = f"test-{next(_numbers)}"
    await client.create(NAMESPACES, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    await eventually(lambda: client.find(SERVICE_ACCOUNTS, name, "default"), interval=0.01)
    yield name
    sandbox.kubelet.reset()
    await client.delete(NAMESPACES, None, name)
    # Kubernetes would take seconds over this, and would wait for finalizers that nothing will release.
    for resource in (*OUR_KINDS.values(), ROLESCALERS, PODS, *CONSTRAINTS):
        await eventually(lambda resource=resource: _purge(client, resource, name))
    # One that a killed or cut-off controller left held would compete with a later test's job.
    await client.delete(LEASES, "default", f"stormray.ns.{name}")


@pytest.fixture
async def nodes(sandbox: Sandbox) -> AsyncIterator[AddNodes]:
    """`await nodes([...])` adds nodes and returns them. Afterwards they go, with their pods."""
    added: list[SimNode] = []

    async def add(new: Iterable[SimNode]) -> list[SimNode]:
        batch = list(new)
        added.extend(batch)
        kinds = (NODES, RESOURCE_SLICES) if any(each.dra_gpus for each in batch) else (NODES,)
        async with adding(sandbox, *kinds):
            await sandbox.add_nodes(batch)
        return batch

    # The last test's nodes had the same names, and its pods would still seem to be on them.
    await seen_by_placement(sandbox, PODS)
    yield add
    await sandbox.remove_nodes(added)
    sandbox.kubelet.reset()


@pytest.fixture
def desk(tmp_path, monkeypatch, capsys) -> Desk:
    """An empty working directory, in which commands that read dumps run in this process."""
    monkeypatch.chdir(tmp_path)
    return Desk(monkeypatch, capsys)


async def _purge(client: Client, resource: Resource, namespace: str) -> bool:
    """Deletes every object of one kind by force. True if there was none."""

    async def remove(meta: dict) -> None:
        await client.delete(resource, namespace, meta["name"], grace=0)
        if meta.get("finalizers"):
            with contextlib.suppress(NotFound):
                await client.patch(resource, namespace, meta["name"], {"metadata": {"finalizers": None}})

    with contextlib.suppress(NotFound):  # A test may have removed the CRD.
        if found := await client.list(resource, namespace):
            await asyncio.gather(*(remove(each["metadata"]) for each in found))
            return False
    return True
