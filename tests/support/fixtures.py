"""Fixtures for the tests that run a controller."""

import pytest

from stormray.sandbox import Topology
from tests.support.shipped import Account, build
from tests.support.space import Space


@pytest.fixture
async def space(sandbox, namespace):
    async with Space(sandbox, namespace).watched() as watched:
        yield watched


@pytest.fixture
async def fleet(nodes):
    """Two zones of two racks of two nodes, with eight GPUs each."""
    return await nodes(Topology().build())


@pytest.fixture(autouse=True)
def no_crash(controller):
    """A shard survives a bug in one reconcile, so a test would not notice it otherwise."""
    start = len(controller.log)
    yield
    print(*(line for line in controller.log[start:].splitlines() if "being terminated" not in line), sep="\n")
    assert "Traceback" not in controller.log[start:]


@pytest.fixture(scope="package")
async def account(sandbox):
    """The ServiceAccount of manifests/base, with the rights that it ships and no others."""
    return await Account(sandbox).install(await build(sandbox, "base"))


@pytest.fixture(autouse=True)
def no_denial(account):
    """The controller retries what it is refused, and carries on without events or PodGroups."""
    yield
    assert account.denials() == []
