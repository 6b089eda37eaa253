"""The work queue."""

import asyncio
import itertools

import pytest

from reconciler.kube.cache.workqueue import WorkQueue


async def take(queue):
    async with asyncio.timeout(5):
        return await queue.get()


async def test_equal_keys_merge_and_keep_their_place():
    queue = WorkQueue()
    for key in "abab":
        queue.add(key)
    assert [len(queue), await take(queue), await take(queue), len(queue)] == [2, "a", "b", 0]


async def test_a_running_key_is_handed_out_again_only_once_it_is_done():
    queue = WorkQueue()
    queue.add("a")
    await take(queue)
    for key in "aab":
        queue.add(key)
    assert await take(queue) == "b"
    queue.done("b")
    queue.done("a")
    assert await take(queue) == "a"
    queue.done("a")
    assert len(queue) == 0


@pytest.mark.parametrize("delays", [(600, 0.01), (0.01, 600)])
async def test_the_earliest_deadline_wins(delays):
    queue = WorkQueue()
    for delay in delays:
        queue.add_after("a", delay)
    assert len(queue) == 0
    assert await take(queue) == "a"


async def test_retries_double_up_to_a_limit_for_each_key_until_it_succeeds():
    queue = WorkQueue(first_retry=0.01, longest_retry=0.05, clock=itertools.count().__next__)
    assert [queue.retry("a") for _ in range(4)] == [0.01, 0.02, 0.04, 0.05]
    assert max(queue.retry("a") for _ in range(2000)) == 0.05
    assert queue.retry("b") == 0.01
    queue.succeeded("a")
    assert queue.retry("a") == 0.01
    assert {await take(queue), await take(queue)} == {"a", "b"}


async def test_a_burst_of_failures_pauses_no_longer_than_the_key_has_been_failing():
    now = 100.0
    queue = WorkQueue(first_retry=0.5, clock=lambda: now)
    assert {queue.retry("a") for _ in range(20)} == {0.5}
    now += 3
    assert queue.retry("a") == 3
    queue.succeeded("a")
    now += 100
    assert {queue.retry("a") for _ in range(20)} == {0.5}


async def test_a_cancelled_worker_takes_no_key_with_it():
    queue = WorkQueue()
    worker = asyncio.create_task(queue.get())
    await asyncio.sleep(0)
    queue.add("a")
    worker.cancel()
    assert await take(queue) == "a"


async def test_lanes_take_turns_and_none_takes_every_worker():
    queue = WorkQueue(lane=lambda key: key[0], lane_width=2)
    for key in ("a1", "a2", "a3", "a4", "b1", "c1", "b2"):
        queue.add(key)

    assert [await queue.get() for _ in range(5)] == ["a1", "b1", "c1", "a2", "b2"]
    queue.add("d1")
    assert await queue.get() == "d1"
    queue.done("a1")
    assert await queue.get() == "a3"
