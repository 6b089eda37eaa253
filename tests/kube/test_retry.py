"""Backoff, retries and polling, without a server."""

import asyncio

import pytest

from reconciler.kube import retry
from reconciler.kube.errors import ApiError, NotFound, Unreachable


@pytest.fixture
def pauses(monkeypatch):
    """The pauses asked for, each at the top of its jitter."""
    asked, sleep = [], asyncio.sleep

    async def record(seconds):
        if asyncio.current_task().get_name() != "retrying":
            return await sleep(seconds)
        return asked.append(seconds)

    monkeypatch.setattr(asyncio, "sleep", record)
    monkeypatch.setattr(retry.random, "uniform", lambda low, high: high)
    return asked


def run(*outcomes, attempts):
    remaining = iter(outcomes)

    async def attempt():
        if isinstance(outcome := next(remaining), BaseException):
            raise outcome
        return outcome

    return asyncio.create_task(retry.retry_transient(attempt, attempts), name="retrying")


def test_backoff_doubles_up_to_its_cap_and_never_overflows():
    assert [retry.backoff(0.25, 1.5, n) for n in (0, 1, 2, 3, 10_000)] == [0.25, 0.5, 1.0, 1.5, 1.5]


async def test_a_first_success_does_not_set_up_tenacity(monkeypatch):
    monkeypatch.setattr(retry, "AsyncRetrying", None)
    assert await run("ok", attempts=5) == "ok"


async def test_pauses_double_unless_the_server_names_one(pauses):
    throttled = [ApiError(429, "", "slow down", seconds) for seconds in (0, 600)]
    assert await run(*[Unreachable("lost")] * 6, *throttled, "ok", attempts=9) == "ok"
    assert pauses == [0.1, 0.2, 0.4, 0.8, 1.6, 2.0, 0, 60]


@pytest.mark.parametrize("attempts", [1, 2, 5])
async def test_the_last_attempts_error_is_raised_without_a_pause(pauses, attempts):
    with pytest.raises(Unreachable, match=str(attempts)):
        await run(*(Unreachable(str(n)) for n in range(1, 9)), attempts=attempts)
    assert len(pauses) == attempts - 1


@pytest.mark.parametrize("failures", [0, 1, 2])
@pytest.mark.parametrize("error", [NotFound(404, "", "gone"), ValueError(), asyncio.CancelledError()])
async def test_nothing_else_is_retried(pauses, failures, error):
    with pytest.raises(type(error)):
        await run(*[Unreachable("lost")] * failures, error, "ok", attempts=5)


async def test_polling_returns_the_first_accepted_result():
    results = iter([None, "", "ready", "later"])

    async def read():
        return next(results)

    assert await retry.poll(read, 0) == "ready"


@pytest.mark.parametrize("when", ["reading", "pausing"])
async def test_polling_ends_when_it_is_cancelled(when):
    reads = asyncio.Queue()

    async def read():
        reads.put_nowait(None)
        await asyncio.sleep(60 if when == "reading" else 0)

    polling = asyncio.create_task(retry.poll(read, 60))
    await reads.get()
    await asyncio.sleep(0.01)
    polling.cancel()
    await asyncio.wait([polling], timeout=5)
    assert polling.cancelled()
    assert reads.empty()
