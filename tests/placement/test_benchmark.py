"""`stormray-load planner`."""

from typer.testing import CliRunner

from load_tests.cli import app
from load_tests.results import THROUGHPUT, read, summarise


def test_each_kind_of_spread_is_measured_in_each_repeat(tmp_path):
    flags = ["--racks", "6", "--repeats", "2", "--json", str(path := tmp_path / "planner.json")]
    result = CliRunner().invoke(app, ["planner", *flags])
    assert result.exit_code == 0, result.output
    cases = summarise(read(path).runs)
    assert [case.scenario for case in cases] == ["planner", "planner-spread-groups", "planner-spread-pods"]
    for case, summary in cases.items():
        assert case.scenario in result.stdout
        assert (dict(case.sizes)["nodes"], summary.figures[THROUGHPUT].count) == (24, 2)
        for run in summary.finished:
            assert run.packing.whole > 0.8 * run.sizes["groups"]
            assert run.figures["pods_per_second_to_ready"].value < run.figures[THROUGHPUT].value


def test_claims_are_packed_exactly_as_limits_are(tmp_path):
    flags = ["--racks", "6", "--repeats", "1", "--dra", "--json", str(path := tmp_path / "planner.json")]
    assert CliRunner().invoke(app, ["planner", *flags]).exit_code == 0
    packing = {run.scenario: run.packing for run in read(path).runs}
    assert len(packing) == 6
    assert all(packing[name] == packing[name.removesuffix("-dra")] for name in packing)
