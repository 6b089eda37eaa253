"""A sandbox with DRA and NVIDIA's own CRD, and one `stormray run` on Ray under the shipped RBAC."""

import pytest

from reconciler.api.crds import definitions
from stormray.sandbox import Sandbox
from tests.support import third_party
from tests.support.fixtures import account, space
from tests.support.shared_controller import shared_controller

__all__ = ["account", "space"]


@pytest.fixture(scope="package")
async def sandbox():
    # Without the test data, the sandbox installs a CRD of its own.
    real = third_party.documents("crds/nvidia/*.yaml") if third_party.FOLDER.is_dir() else []
    controllers = ["resourcequota-controller"]
    async with Sandbox(crds=[*definitions(), *real], audit=True, dra=True, controllers=controllers) as box:
        yield box


@pytest.fixture(scope="package")
def client(sandbox):
    return sandbox.client


@pytest.fixture(scope="package")
async def controller(account):
    async with shared_controller(account, "--repair-after", "2") as running:
        yield running
