import asyncio

from reconciler.kube.concurrency import NARROWEST, WIDEST, ConcurrencyLimit


async def most_at_once(concurrency, callers):
    inside, order, most = 0, [], 0

    async def call(number):
        nonlocal inside, most
        async with concurrency:
            order.append(number)
            inside += 1
            most = max(most, inside)
            for _ in range(3):
                await asyncio.sleep(0)
            inside -= 1

    await asyncio.gather(*map(call, range(callers)))
    assert order == list(range(callers))
    return most


async def test_it_narrows_under_congestion_and_opens_again():
    concurrency = ConcurrencyLimit()
    assert await most_at_once(concurrency, 200) == WIDEST
    for _ in range(5):
        concurrency.adapt(congested=True)
    assert await most_at_once(concurrency, 200) == NARROWEST
    for _ in range(10):
        concurrency.adapt(congested=False)
    assert await most_at_once(concurrency, 200) == WIDEST


async def test_a_cancelled_wait_takes_no_capacity_and_blocks_nobody():
    concurrency = ConcurrencyLimit()
    for _ in range(WIDEST):
        await concurrency.__aenter__()
    first, second = (asyncio.create_task(concurrency.__aenter__()) for _ in range(2))
    await asyncio.sleep(0)
    assert not first.done()
    await concurrency.__aexit__()
    first.cancel()
    await asyncio.wait_for(second, 30)
