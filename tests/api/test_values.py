"""Budgets, quantities, labels and selectors."""

from fractions import Fraction

import pytest

from reconciler.api.errors import InvalidSpec
from reconciler.api.models.budget import resolve_budget
from reconciler.api.models.specs import BudgetFields
from reconciler.api.pods.quantity import parse_quantity
from reconciler.api.selectors import is_label_key, is_label_value, meets, selects


@pytest.mark.parametrize(
    ("replicas", "surge", "unavailable", "floor", "ceiling"),
    [
        pytest.param(4, None, None, 3, 4, id="default-is-one-at-a-time"),
        pytest.param(4, 0, "0%", 3, 4, id="both-zero"),
        pytest.param(4, 1, None, 4, 5, id="surge-alone-takes-none-down"),
        pytest.param(10, "25%", "25%", 8, 13, id="surge-rounds-up-unavailable-down"),
        pytest.param(100, "7%", "29%", 71, 107, id="percentages-are-exact"),
        pytest.param(3, None, "10%", 2, 3, id="rounded-to-zero-becomes-one"),
        pytest.param(2, "200%", 9, 0, 6, id="only-unavailable-is-capped"),
        pytest.param(0, None, None, 0, 0, id="no-replicas"),
        pytest.param(-3, None, None, 0, 0, id="negative-acts-as-zero"),
    ],
)
def test_budget(replicas, surge, unavailable, floor, ceiling):
    budget = resolve_budget(replicas, BudgetFields(max_surge=surge, max_unavailable=unavailable), "spec")
    assert (budget.floor, budget.ceiling) == (floor, ceiling)


@pytest.mark.parametrize("value", [-1, "2", "-5%", "1.5%", "%", "", "ten", "5%\n"])
def test_a_malformed_budget_is_named_in_one_line(value):
    with pytest.raises(InvalidSpec) as caught:
        resolve_budget(3, BudgetFields(max_unavailable=value), "spec.updateStrategy")
    assert caught.value.field == "spec.updateStrategy.maxUnavailable"
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("500m", Fraction(1, 2)),
        (".5", Fraction(1, 2)),
        (0.1, Fraction(1, 10)),
        (8, 8),
        ("1.5Gi", 3 * 2**29),
        ("2k", 2000),
        ("1E", 10**18),
        ("1E3", 1000),
        ("1e-3", Fraction(1, 1000)),
        ("100n", Fraction(1, 10**7)),
    ],
)
def test_quantity(text, value):
    assert parse_quantity(text) == value


@pytest.mark.parametrize("text", ["", "Gi", "1GB", "1K", "1 Gi", "1/2", "1e999999", None, True])
def test_not_a_quantity(text):
    with pytest.raises(ValueError, match="not a quantity"):
        parse_quantity(text)


def test_label_syntax():
    assert all(map(is_label_key, ["a", "A_b.c", "example.com/rack", "p" * 253 + "/" + "n" * 63]))
    assert not any(map(is_label_key, ["", "/a", "a/", "Example.com/a", "n" * 64, "p" * 254 + "/n", "a\n"]))
    assert all(map(is_label_value, ["", "v1.2_x", "v" * 63]))
    assert not any(map(is_label_value, ["-v", "a/b", "a,b", "v" * 64, "v\n"]))


@pytest.mark.parametrize(
    ("operator", "values", "present", "absent"),
    [
        ("In", ["8"], True, False),
        ("In", ["4"], False, False),
        ("NotIn", ["8"], False, True),
        ("Exists", [], True, False),
        ("DoesNotExist", [], False, True),
        ("Gt", ["7"], True, False),
        ("Lt", ["8"], False, False),
        ("Gt", ["many"], False, False),
        ("Resembles", ["8"], False, False),
    ],
)
def test_requirement(operator, values, present, absent):
    requirement = {"key": "gpus", "operator": operator, "values": values}
    assert (meets(requirement, {"gpus": "8"}), meets(requirement, {})) == (present, absent)


def test_a_selector_needs_all_its_parts():
    selector = {"matchLabels": {"app": "chat"}, "matchExpressions": [{"key": "tier", "operator": "Exists"}]}
    assert selects(selector, {"app": "chat", "tier": "a"})
    assert not selects(selector, {"app": "chat"})
    assert not selects(selector, {"app": "mail", "tier": "a"})
    assert selects({}, {})
    assert not selects(None, {"app": "chat"})
