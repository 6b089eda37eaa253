"""`stormray-load compare`."""

import pytest

from load_tests.report.comparison import judge
from load_tests.results import THROUGHPUT, Figure, MedianRange, write
from tests.load.reports import invoke, report, runs


@pytest.fixture
def compare(tmp_path, capsys):
    def run(before, after, *flags):
        write(before, tmp_path / "a.json")
        write(after, tmp_path / "b.json")
        return invoke(capsys, "compare", tmp_path / "a.json", tmp_path / "b.json", *flags)

    return run


@pytest.mark.parametrize(
    ("better", "before", "after", "noise", "verdict"),
    [
        ("higher", [99, 100, 101], [79, 80, 81], 0, "worse"),
        ("lower", [99, 100, 101], [79, 80, 81], 0, "better"),
        ("higher", [99, 100, 101], [120], 0, "better"),
        ("lower", [100], [111], 0, "worse"),
        ("lower", [100], [110], 0, "same"),
        ("lower", [0.1], [0.3], 0.25, "same"),
        ("lower", [0, 0, 0], [1, 1, 1], 0, "worse"),
        pytest.param("lower", [80, 100, 130], [90, 120, 140], 0, "unclear", id="overlap"),
        pytest.param("lower", [0, 0, 0], [0, 5, 5], 0, "worse", id="one-lucky-run-hides-nothing"),
        pytest.param("higher", [99, 100, 101], [10, 100, 101], 0, "same", id="one-unlucky-run"),
    ],
)
def test_judge(better, before, after, noise, verdict):
    assert judge(MedianRange.of(before), MedianRange.of(after), Figure(0, "", better, noise), 0.1) == verdict


def test_a_regression_fails_unless_it_is_tolerated(compare):
    before, after = report(runs(99, 100, 101)), report(runs(79, 80, 81))

    status, output, errors = compare(before, after)

    assert (status, errors) == (
        1,
        "stormray-load: 1 regression; 1 figure compared, with a tolerance of 10%\n",
    )
    assert "pods/s 100 (99 to 101) 80 (79 to 81) -20% REGRESSION" in " ".join(output.split())
    assert compare(before, after, "--tolerance", "25")[0] == compare(after, before)[0] == 0


def test_a_slower_baseline_and_other_hardware_are_said_and_pass(compare):
    before = report(runs(100), runs(100, contender="bare"))
    status, output, _ = compare(before, report(runs(100, seed=1), runs(50, contender="bare"), cores=8))
    assert status == 0
    for said in ("worse, but a baseline", "Hardware changed, from Some CPU, 2 cores", "the seeds differ"):
        assert said in output


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        (runs(100), [], "missing from the later report"),
        (runs(100), runs(100, sizes={"pods": 6}), "which ran it with 6 pods"),
        (runs(100), runs(100, replayed=True), "which ran it with 60 pods (replayed)"),
        (runs(100), runs(100, 100, None), "1 of 3 later runs did not finish (timed out)"),
        (runs(None), runs(100), "1 of 1 earlier runs did not finish"),
        (runs(100), runs(100) + runs(None, scenario="new"), "1 of 1 later runs did not finish"),
        (runs(100, figures={"p99": Figure(1, "s", "lower")}), runs(100), "p99 is missing"),
        (runs(100), runs(100, figures={THROUGHPUT: Figure(100, "pods/min", "higher")}), "changed its unit"),
        ([], [], "no figure of the controller"),
    ],
)
def test_what_cannot_be_compared_is_no_pass(compare, before, after, said):
    status, output, _ = compare(report(before), report(after))
    assert (status, said in output) == (1, True), output


@pytest.mark.parametrize("tolerance", ["nan", "inf", "-1"])
def test_a_tolerance_that_would_pass_or_fail_anything_is_refused(compare, tolerance):
    assert compare(report(runs(1)), report(runs(1)), "--tolerance", tolerance)[0] == 2
