"""Every other test trusts `eventually` to fail."""

import pytest

from tests.support.waiting import eventually


async def test_it_retries_through_failed_assertions_and_falsy_values():
    answers = iter([None, 0, 7])

    async def check():
        answer = next(answers)
        assert answer is not None
        return answer

    assert await eventually(check, interval=0) == 7


async def test_a_timeout_reports_the_last_failure():
    def check():
        raise AssertionError("two pods are missing")

    with pytest.raises(AssertionError, match="two pods are missing"):
        await eventually(check, timeout=0)
    with pytest.raises(AssertionError, match=r"it returned \[\]"):
        await eventually(list, timeout=0)


async def test_other_errors_are_not_retried():
    with pytest.raises(KeyError):
        await eventually(lambda: {}["typo"])
