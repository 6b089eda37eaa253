"""A shard uses an answer only for the very request that it was given to."""

import asyncio

import pytest
from msgspec import msgpack

from reconciler.api.placement import ScaleInRequest
from reconciler.runtime.placement import client
from reconciler.runtime.placement.protocol import PlacementAnswer, PlacementCall

FIRST = ScaleInRequest("uid", "prod", "group", "Pod", ())
SECOND = ScaleInRequest("uid", "prod", "group", "Pod", (), ("other",))


class Port:
    def __init__(self):
        self.calls, self.chosen, self.woken = asyncio.Queue(), asyncio.Queue(), asyncio.Queue()
        self.client = client.PlacementClient(self, 0, self.woken.put_nowait, lambda outage: None)

    async def place(self, batch):
        self.calls.put_nowait(msgpack.decode(batch, type=PlacementCall).scale_ins)
        return msgpack.encode(PlacementAnswer("", chosen={"uid": await self.chosen.get()}))

    async def wakeups(self, shard, cursor):
        await asyncio.Future()


@pytest.fixture
async def port(monkeypatch):
    """`FIRST` has been sent, and is not answered yet."""
    monkeypatch.setattr(client, "RETRY_SECONDS", 0)
    port = Port()
    assert port.client.chosen("uid", FIRST) is None
    running = asyncio.create_task(port.client.run())
    assert await port.calls.get() == [FIRST]
    yield port
    running.cancel()


async def test_a_request_is_sent_again_until_placement_can_tell(port):
    port.chosen.put_nowait(None)
    assert await port.calls.get() == [FIRST]
    port.chosen.put_nowait(("a",))
    assert await port.woken.get() == ("RoleSet", "prod", "group")
    assert port.client.chosen("uid", FIRST) == ("a",)
    port.client.chosen("uid", None)
    assert port.client.chosen("uid", FIRST) is None


async def test_the_answer_to_a_replaced_request_is_dropped(port):
    assert port.client.chosen("uid", SECOND) is None
    port.chosen.put_nowait(("a",))
    assert await port.calls.get() == [SECOND]
    assert port.client.chosen("uid", SECOND) is None
    port.chosen.put_nowait(("b",))
    await port.woken.get()
    assert port.client.chosen("uid", SECOND) == ("b",)
