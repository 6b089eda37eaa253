"""A sandbox of its own, with AIBrix's CRDs, so that these tests can also add and swap CRDs."""

import pytest

from stormray.sandbox import Sandbox
from tests.support.fixtures import account, fleet, no_crash, no_denial, space
from tests.support.shared_controller import shared_controller
from tests.support.third_party import documents

__all__ = ["account", "fleet", "no_crash", "no_denial", "space"]


@pytest.fixture(scope="package")
async def sandbox():
    async with Sandbox(crds=documents("crds/aibrix/*.yaml"), audit=True) as box:
        yield box


@pytest.fixture(scope="package")
def client(sandbox):
    return sandbox.client


@pytest.fixture(scope="package")
async def controller(account):
    async with shared_controller(account, "--watch-timeout", "4") as running:
        yield running
