"""These tests start and stop the controller many times, so most run its classes without Ray."""

import asyncio
import contextlib
import logging

import pytest

from reconciler.runtime.config import Config
from reconciler.runtime.leadership.election import Election
from reconciler.runtime.placement.service import PlacementService
from reconciler.runtime.shard.shard import Shard
from tests.support.fixtures import fleet, space
from tests.support.waiting import eventually

__all__ = ["fleet", "space"]


@pytest.fixture
def controller(sandbox, namespace, caplog):
    """`async with controller():` runs a new controller, which is then stopped wherever it happens to be."""

    @contextlib.asynccontextmanager
    async def run(shards=2, access=None, **settings):
        config = Config(
            access or sandbox.controller_access,
            namespace,
            shards,
            **{"lease_seconds": 6, "repair_after": 2} | settings,
        )
        placement = PlacementService(config)
        parts = [placement, *(Shard(config, index, placement) for index in range(shards))]
        tasks = [asyncio.create_task(part.run()) for part in (*parts, Election(config))]
        try:
            await eventually(
                lambda: all(part.report().ready for part in parts) or any(task.done() for task in tasks)
            )
            yield parts
        finally:
            for task in tasks:
                task.cancel()
                await asyncio.wait([task])
            outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        assert all(isinstance(outcome, asyncio.CancelledError) for outcome in outcomes), outcomes
        assert not [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR]

    return run


def gauge(part, name):
    return sum(
        each.value for family in part.report().families for each in family.samples if each.name == name
    )
