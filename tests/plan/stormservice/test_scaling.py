"""How the count of a RoleScaler is shared among RoleSets."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.plan.stormservice.scaling import Member, share_out


def shared(total, desired, text):
    """A word for each RoleSet by index: its count, `new`, or its count and `x` if it is being replaced."""
    members = [
        Member(word.endswith("x"), index, index, None if word == "new" else int(word.rstrip("x")))
        for index, word in enumerate(text.split())
    ]
    return list(share_out(total, desired, members).values())


@pytest.mark.parametrize(
    ("total", "desired", "text", "counts"),
    [
        pytest.param(7, 3, "new new new", [3, 2, 2], id="new"),
        pytest.param(8, 3, "2 2 2", [3, 3, 2], id="up"),
        pytest.param(4, 3, "3 3 2", [2, 1, 1], id="down"),
        pytest.param(1, 2, "1 1", [1, 0], id="fewer-than-groups"),
        pytest.param(5, 2, "2 3", [2, 3], id="a-remainder-stays"),
        pytest.param(5, 2, "3x 2 new", [3, 2, 3], id="a-successor-takes-over"),
        pytest.param(5, 2, "3 2x new", [3, 2, 2], id="a-successor-without-one"),
        pytest.param(5, 2, "2x", [2], id="a-vacancy-keeps-its-remainder"),
        pytest.param(10, 2, "3x 2 2", [5, 5, 5], id="a-surge-grows-too"),
    ],
)
def test_shares(total, desired, text, counts):
    assert shared(total, desired, text) == counts


@settings(derandomize=True)
@given(
    st.integers(0, 40), st.lists(st.sampled_from(["new", "0", "1", "2", "5", "2x"]), min_size=1, max_size=6)
)
def test_shares_are_even_add_up_and_stay(total, words):
    counts = shared(total, len(words), " ".join(words))

    assert sum(counts) == total
    assert max(counts) - min(counts) <= 1
    assert shared(total, len(words), " ".join(map(str, counts))) == counts
