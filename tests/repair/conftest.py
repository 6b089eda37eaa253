"""A cluster as GPU fleets have it: admission adds the GPU toleration, and quotas are counted.

One `stormray run` on Ray serves it, under the shipped RBAC.
"""

import pytest

from stormray.sandbox import Sandbox
from tests.repair.stages import REPAIR_AFTER
from tests.support.fixtures import account, no_crash, no_denial, space
from tests.support.shared_controller import shared_controller

__all__ = ["account", "no_crash", "no_denial", "space"]


@pytest.fixture(scope="package")
async def sandbox():
    flags = {"kube-apiserver": {"enable-admission-plugins": "ExtendedResourceToleration"}}
    async with Sandbox(crds=True, audit=True, controllers=["resourcequota-controller"], flags=flags) as box:
        yield box


@pytest.fixture(scope="package")
def client(sandbox):
    return sandbox.client


@pytest.fixture(scope="package")
async def controller(account):
    flags = "--shards", "1", "--repair-after", str(REPAIR_AFTER)
    async with shared_controller(account, *flags) as running:
        yield running
