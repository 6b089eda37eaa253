"""`stormray-load run --dra`, on a sandbox and a controller of its own."""

import subprocess
import sys

import pytest
from typer.testing import CliRunner

from load_tests.cli import app
from load_tests.results import read


@pytest.mark.long
def test_a_burst_holds_a_group_only_if_no_rack_has_devices_and_no_pod_is_placed_twice(tmp_path):
    """How many fit depends on the order in which they reach the planner.

    tests/devices/test_packing.py fixes that order, and then all of this fleet must run.
    """
    flags = ["--dra", "--nodes", "64", "--baselines", "none", "--repeats", "1", "--quiet", "0.5"]
    command = [sys.executable, "-m", "load_tests", "run", "packing", *flags, "--json", tmp_path / "run.json"]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stderr

    (run,) = read(tmp_path / "run.json").runs
    assert run.figures["gpus_asked_for"].value >= 98
    faults = ("groups_partial", "groups_overlooked", "pods_pending", "pods_deleted")
    assert {name: run.figures[name].value for name in faults} == dict.fromkeys(faults, 0)
    assert run.api_calls["POST"]["resourceclaims"] >= len(run.ready_seconds) > 0


def test_it_is_refused_on_a_cluster_that_is_not_the_harnesss_own():
    result = CliRunner().invoke(app, ["run", "packing", "--dra", "--target", "kind"])
    assert "--dra needs a sandbox" in str(result.exception)
