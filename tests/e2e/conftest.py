"""One `stormray run` on Ray, with two shards, serves every test in this package."""

import pytest

from tests.support.command import Controller
from tests.support.fixtures import fleet, space

__all__ = ["fleet", "space"]


@pytest.fixture(scope="package")
async def controller(sandbox):
    async with Controller(sandbox.controller_kubeconfig, "--shards", "2") as running:
        yield running


@pytest.fixture(autouse=True)
def _no_crash(controller):
    start = len(controller.log)
    yield
    print(*(line for line in controller.log[start:].splitlines() if "being terminated" not in line), sep="\n")
    assert "Traceback" not in controller.log[start:]
