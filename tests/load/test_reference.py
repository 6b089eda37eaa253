"""`--against`: finding and comparing another Stormray. `run` and `replay` are tested elsewhere."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from typer.testing import CliRunner

from load_tests.cli import app
from load_tests.harness.contenders import pruned
from load_tests.harness.plan import plan
from load_tests.harness.settings import Settings
from load_tests.reference.locate import open_reference
from load_tests.reference.ratios import add_reference_ratios, require_same_workload
from load_tests.results import Figure, Run, read
from reconciler.api.errors import StormrayError
from tests.load.other import copy_of_stormray, importers
from tests.support.shipped import ROOT


def stub(folder, name="other", packages=("actors", "load_tests", "reconciler", "stormray")):
    """The least that passes for Stormray. Its one CRD is `name`."""
    files = {f"{package}/__init__.py": "" for package in packages} | {
        "stormray/__main__.py": "",
        "reconciler/api/crds.py": f"def definitions(): return [{{'name': {name!r}}}]",
    }
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    return folder


def git(*arguments):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    return subprocess.check_output(["git", *identity, *arguments], text=True).strip()


def test_a_ref_is_exported_as_it_was_committed_and_then_removed(tmp_path, monkeypatch):
    monkeypatch.chdir(stub(tmp_path, "committed"))
    for command in (("init",), ("add", "."), ("commit", "-m", "first"), ("tag", "v1")):
        git(*command)
    monkeypatch.chdir(stub(tmp_path, "edited") / "actors")
    with open_reference("v1") as reference:
        assert reference.crds == [{"name": "committed"}]
        assert (reference.origin.given, reference.origin.commit) == ("v1", git("rev-parse", "HEAD"))
    assert not reference.installation.tree.exists()


def test_an_environment_runs_its_own_code_whatever_pythonpath_says(tmp_path, monkeypatch):
    venv.create(tmp_path, symlinks=True)
    site = stub(Path(sysconfig.get_path("purelib", "venv", {"base": str(tmp_path)})))
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.chdir(ROOT)
    with open_reference(str(tmp_path)) as reference:
        assert (reference.crds, reference.origin.path) == ([{"name": "other"}], str(site))


@pytest.mark.parametrize("command", [["run", "burst"], ["planner"], ["replay"]])
@pytest.mark.parametrize("given", ["no-such-ref", "", ".", "--all", "x" * 300])
def test_what_is_not_stormray_is_refused_before_any_work(command, given, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StormrayError, match=r"is not a source tree .* an environment .* or a commit"):
        CliRunner().invoke(app, [*command, f"--against={given}"], catch_exceptions=False)


def test_a_tree_that_would_borrow_our_code_or_does_not_load_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    stub(tmp_path, packages=("load_tests", "reconciler", "stormray"))
    with pytest.raises(StormrayError, match="has no package actors"), open_reference(str(tmp_path)):
        pass
    (tmp_path / "stormray/__init__.py").write_text("import some_library")
    with pytest.raises(StormrayError, match=r"does not load: .*some_library"), open_reference(str(tmp_path)):
        pass


def test_each_side_times_its_own_planner(tmp_path, monkeypatch):
    other, path = copy_of_stormray(tmp_path / "other"), tmp_path / "report.json"
    monkeypatch.chdir(ROOT)
    flags = [
        "--racks",
        "3",
        "--spread",
        "pods",
        "--repeats",
        "1",
        "--json",
        str(path),
        "--against",
        str(other),
    ]
    outcome = CliRunner().invoke(app, ["planner", *flags], catch_exceptions=False)
    theirs, ours = read(path).runs
    assert (theirs.contender, ours.contender) == ("reference", "stormray")
    assert sum("load_tests planner" in each for each in importers(other)) == 1
    speeds = [each.figures["pods_per_second"].value for each in (ours, theirs)]
    assert ours.figures["speed_vs_reference"].value == speeds[0] / speeds[1]
    assert read(path).reference.path == str(other)
    assert "speed_vs_reference" in outcome.stdout
    assert f"{other}: {other}, on " in outcome.stdout


def test_the_order_flips_with_each_repeat():
    trials = plan(["burst"], Settings(against=True, baselines=("deployment",)))
    turn = ["reference", "stormray", "deployment"]
    assert [trial.contender for trial in trials] == turn + turn[::-1] + turn
    assert {(trial.size, trial.policy) for trial in trials} == {(trials[0].size, "none")}


def test_a_settled_fleet_is_built_anew_for_each_turn():
    trials = plan(["idle", "cold-start"], Settings(against=True, repeats=2))
    assert [(trial.contender, trial.shards, trial.steps) for trial in trials] == [
        (contender, 2, (("idle", repeat), ("cold-start", repeat)))
        for contender, repeat in (("reference", 0), ("stormray", 0), ("stormray", 1), ("reference", 1))
    ]


def run(contender, cpu=1, repeat=0, shards=2, finished=True):
    figures = {"cpu_per_pod": Figure(cpu, "ms", "lower")}
    return Run(
        scenario="s",
        contender=contender,
        repeat=repeat,
        sizes={"shards": shards},
        finished=finished,
        figures=figures,
    )


def test_a_ratio_is_of_one_repeat_and_one_number_of_shards():
    ours = [run("stormray", 3), run("stormray", repeat=1), run("stormray", shards=4)]
    add_reference_ratios([*ours, run("reference", 6), run("reference", repeat=1, finished=False)])
    ratios = [each.figures.get("cpu_per_pod_vs_reference") for each in ours]
    assert ratios == [Figure(0.5, "x", "lower", 0.05), None, None]


def test_another_workload_is_not_compared():
    with pytest.raises(StormrayError, match="different workloads"):
        require_same_workload(run("stormray"), run("reference", shards=3))


def test_fields_that_other_crds_drop_are_found():
    sent = {"spec": {"movable": True, "roles": [{"name": "a", "drain": {"timeoutSeconds": 1}}]}}
    stored = {"spec": {"roles": [{"name": "a", "replicas": 1}]}, "status": {}}
    assert list(pruned(sent, stored)) == [".spec.movable", ".spec.roles[0].drain"]
    assert list(pruned(sent, sent)) == []


@pytest.mark.long
@pytest.mark.parametrize(
    ("command", "actor"),
    [
        ("replay --pods=60 --flaps=2 --deletions=1 --burst=1", "load_tests.replay.actor"),
        ("run burst --services=1 --baselines=none --repeats=1 --quiet=0.2", "ray::"),
    ],
    ids=["replay", "run"],
)
def test_a_checkout_measures_its_own_code_beside_an_installed_one(tmp_path, monkeypatch, command, actor):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    checkout = copy_of_stormray(tmp_path)
    subprocess.run([sys.executable, "-m", "load_tests", *command.split()], cwd=checkout, check=True)
    assert sum(actor in each for each in importers(checkout)) == 3
