"""One `stormray run` on Ray, with two shards and the shipped RBAC, serves two tenants who share the nodes."""

import contextlib
import inspect

import pytest

from reconciler.kube.resources import PRIORITY_CLASSES
from stormray.sandbox import Sandbox
from tests import conftest
from tests.room.tenants import PRIORITIES, SHARDS, STARVATION_AFTER, Tenant
from tests.support.fixtures import account, no_crash, no_denial
from tests.support.shared_controller import shared_controller

__all__ = ["account", "no_crash", "no_denial"]

new_namespace = contextlib.asynccontextmanager(inspect.unwrap(conftest.namespace))


@pytest.fixture(scope="package")
async def sandbox():
    async with Sandbox(crds=True, audit=True) as box:
        identity = {"apiVersion": PRIORITY_CLASSES.api_version, "kind": PRIORITY_CLASSES.kind}
        for name, value in PRIORITIES.items():
            await box.client.create(PRIORITY_CLASSES, identity | {"metadata": {"name": name}, "value": value})
        yield box


@pytest.fixture(scope="package")
def client(sandbox):
    return sandbox.client


@pytest.fixture(scope="package")
async def controller(account):
    flags = "--shards", str(SHARDS), "--repair-after", "2", "--starvation-after", str(STARVATION_AFTER)
    async with shared_controller(account, *flags) as running:
        yield running


@pytest.fixture
async def residents(sandbox, client, nodes):
    """Those who run first. Their services are on shard 0."""
    async with new_namespace(sandbox, client) as name, Tenant(sandbox, name, 0).watched() as tenant:
        yield tenant


@pytest.fixture
async def newcomers(sandbox, client, nodes):
    """Those who come to wait, in another namespace. Their services are on shard 1."""
    async with new_namespace(sandbox, client) as name, Tenant(sandbox, name, 1).watched() as tenant:
        yield tenant
