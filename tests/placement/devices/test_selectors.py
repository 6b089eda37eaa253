"""CEL selectors. `tests/devices/test_differential.py` compares many more with kube-scheduler's verdicts."""

import pytest

from reconciler.placement.devices.selectors import DeviceSelector
from tests.support.devices import ATTRIBUTES, DRIVER, MEMORY, device, resource_slice, view_of

CAPABILITY = f"{ATTRIBUTES}.cudaComputeCapability"


def verdict(selector, **attributes):
    attributes = {"productName": "H100", "index": 3, "mps": True, "example.com/row": "a"} | attributes
    (found,) = view_of(resource_slice("n", [device("gpu", **attributes)]), "").devices
    return selector.verdict(DRIVER, found.attributes)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (f'device.driver == "{DRIVER}"', True),
        (f"{ATTRIBUTES}.index == 3 && {ATTRIBUTES}.mps", True),
        (f'{ATTRIBUTES}.productName.lowerAscii().matches("^h[0-9]+$")', True),
        ('device.attributes["example.com"].row == "a"', True),
        (f'{MEMORY}.compareTo(quantity("80Gi")) == 0', True),
        (f'{MEMORY} == quantity("81920Mi")', True),
        (f'{MEMORY}.isGreaterThan(quantity("85G"))', True),
        (f'{MEMORY}.isLessThan(quantity("80G"))', False),
        (f'{MEMORY}.sub(quantity("80Gi")).add(2).asInteger() == 2', True),
        ('quantity("500m").isInteger() || isQuantity("many") || quantity("-1").sign() != -1', False),
        (f'{CAPABILITY}.isLessThan(semver("10.0.0"))', True),
        (f'{CAPABILITY}.isGreaterThan(semver("9.0.0-rc.1"))', True),
        (f'{CAPABILITY} == semver("9.0.0+build")', True),
        (f'{CAPABILITY}.compareTo(semver("v09.0", true)) == 0 && {CAPABILITY}.major() == 9', True),
        ('isSemver("9.0")', False),
        (f'cel.bind(gpu, {ATTRIBUTES}, gpu.index > 2 && gpu.productName == "H100")', True),
        (f'{ATTRIBUTES}.?absent.orValue("none") == "none"', True),
        (f"has({ATTRIBUTES}.absent)", False),
        ('has(device.attributes["other.example.com"].model)', False),
        ('"other.example.com" in device.attributes && device.attributes["other.example.com"].x == 1', False),
    ],
)
def test_verdicts(expression, expected):
    assert verdict(DeviceSelector(expression)) is expected


@pytest.mark.parametrize(
    ("expression", "problem"),
    [
        (f"{ATTRIBUTES}.absent == 1", "absent"),
        (f"{ATTRIBUTES}.productName", "not true or false"),
        (f'{MEMORY}.isLessThan(quantity("much"))', "much"),
        ("unheardOf(device)", "undeclared reference to 'unheardOf'"),
        ("device.driver ==", "yntax error"),
    ],
)
def test_a_failure_is_named_in_one_line(expression, problem):
    said = verdict(DeviceSelector(expression))
    assert problem in said
    assert "\n" not in said


@pytest.mark.parametrize(
    "expression",
    [
        f'{ATTRIBUTES}.productName == "H100" && {MEMORY}.sign() > 0',
        f'cel.bind(gpu, {ATTRIBUTES}, gpu.index == 3 && "mps" in gpu)',
        f'device.driver == "{DRIVER}" && {ATTRIBUTES}["productName"] != ""',
    ],
)
def test_devices_that_differ_in_what_it_does_not_read_are_evaluated_once(expression):
    selector = DeviceSelector(expression)
    assert all(verdict(selector, uuid=f"GPU-{number}") is True for number in range(20))
    assert selector.evaluations == 1


@pytest.mark.parametrize(
    "expression",
    [
        f'{ATTRIBUTES}.uuid == "GPU-1"',
        f'{ATTRIBUTES}["uu" + "id"] == "GPU-1"',
        f'{ATTRIBUTES}["\\u0075uid"] == "GPU-1"',
        f'{ATTRIBUTES}.exists(name, {ATTRIBUTES}[name] == "GPU-1")',
        f'cel.bind(gpu, {ATTRIBUTES}, gpu.exists(name, gpu[name] == "GPU-1"))',
        f'cel.bind(all, device.attributes, all["{DRIVER}"].exists(k, all["{DRIVER}"][k] == "GPU-1"))',
        f'cel.bind(gpu, {ATTRIBUTES}, cel.bind(same, gpu, same.exists(k, same[k] == "GPU-1")))',
    ],
)
def test_an_attribute_counts_however_it_is_reached(expression):
    selector = DeviceSelector(expression)
    assert [verdict(selector, uuid=f"GPU-{number}") for number in range(3)] == [False, True, False]
