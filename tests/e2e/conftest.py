"""One `stormray run` on Ray, with two shards, serves every test in this package."""

import pytest

from tests.support.command import Controller
from tests.support.fixtures import fleet, no_crash, space

__all__ = ["fleet", "no_crash", "space"]


@pytest.fixture(scope="package")
async def controller(sandbox):
    async with Controller(sandbox.controller_kubeconfig, "--shards", "2") as running:
        yield running
