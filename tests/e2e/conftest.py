"""One `stormray run` on Ray, with two shards, serves every test in this package.

It runs as the shipped ServiceAccount, and a test fails if the shipped RBAC denies it anything.
"""

import pytest

from tests.support.fixtures import account, fleet, no_crash, no_denial, space
from tests.support.shared_controller import shared_controller

__all__ = ["account", "fleet", "no_crash", "no_denial", "space"]


@pytest.fixture(scope="package")
async def controller(account):
    async with shared_controller(account, "--shards", "2", "--repair-after", "6") as running:
        yield running
