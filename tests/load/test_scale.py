"""`scale` and `soak`: their plans and their arithmetic, and every phase through the command."""

import itertools
import time
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from load_tests.harness import environment
from load_tests.harness.controller import ControllerReading
from load_tests.harness.meter import ActorTotals, metered
from load_tests.harness.plan import Size, plan, time_limit
from load_tests.harness.pods import PodTracker
from load_tests.harness.scenarios.soak import growth
from load_tests.harness.settings import PHASES, Settings
from load_tests.results import Run, Sample, Usage, read
from reconciler.api.errors import StormrayError
from tests.load.test_harness_command import load, values
from tests.support.waiting import eventually


@pytest.mark.parametrize(
    ("flags", "size"),
    [
        ({}, Size(500, 10, 5000, 5, 8)),
        ({"services": (1000,), "node_gpus": 16}, Size(1000, 10, 5000, 5, 16)),
        ({"services": (3,), "groups": (2,), "zones": 3}, Size(3, 2, 12, 3, 8)),
    ],
)
def test_the_zones_that_are_left_can_hold_the_fleet(flags, size):
    (trial,) = plan(["scale"], Settings(**flags))
    assert trial.size == size
    assert size.pods <= size.nodes * size.gpus * (size.zones - 1) / size.zones


@pytest.mark.parametrize(
    ("chosen", "steps"),
    [
        (Settings.phases, "burst rollout zone-loss restart zone-return defragment"),
        (("soak", "zone-loss"), "burst zone-loss zone-return soak"),
        (("restart",), "burst restart"),
    ],
)
def test_phases_keep_their_order(chosen, steps):
    (trial,) = plan(["scale"], Settings(phases=chosen))
    assert [name.removeprefix("scale-") for name, _ in trial.steps] == steps.split()


@pytest.mark.parametrize(
    ("name", "flags", "complaint"),
    [
        ("scale", {"services": (501,)}, "raise --node-gpus or --zones"),
        ("scale", {"nodes": (4996,)}, "each of 5 zones"),
        ("scale", {"phases": ("zone",)}, "no phase is named 'zone'"),
        ("scale", {"policy": "none"}, "needs --topology required"),
        ("scale", {"duration": 60}, "--duration is that of a soak"),
        ("burst", {"zones": 3}, "--zones does not apply to burst"),
        ("soak", {"external": True}, "not --external"),
    ],
)
def test_what_cannot_be_measured_is_refused(name, flags, complaint):
    with pytest.raises(StormrayError, match=complaint):
        plan([name], Settings(**flags))


def test_a_soak_has_its_duration_on_top_of_the_timeout():
    steps = ("burst", "node-loss", "scale-restart", "soak", "scale-soak")
    assert [time_limit(step, Settings()) for step in steps] == [600, 600, 3600, 2400, 5400]
    assert [time_limit(step, Settings(timeout=5, duration=7)) for step in steps] == [5, 5, 5, 12, 12]


def test_an_actor_that_is_replaced_keeps_the_cpu_that_it_had_used():
    def reading(cpu, restarts):
        return ControllerReading(0, {"shard-0": Usage(cpu, 1)}, restarts={"shard-0": restarts})

    totals = ActorTotals(reading(10, 1))
    for cpu, restarts in ((12, 1), (3, 2), (4, 2), (5, 3)):
        totals.add(reading(cpu, restarts))
    assert (totals.actors["shard-0"].cpu_seconds, totals.restarts) == (2 + 4 + 5, {"shard-0": 2})


async def test_a_phase_that_fails_keeps_what_it_had_sampled():
    cpu = itertools.count()

    async def usage():
        return ControllerReading(time.monotonic(), {"placement": Usage(next(cpu), 2**20)})

    target = SimpleNamespace(processes=dict)
    env = SimpleNamespace(usage=usage, tree_memory=lambda: 0, pods=PodTracker(), target=target)
    run = Run(scenario="scale-burst", contender="stormray", finished=False)

    async def fail():
        async with metered(env, run):
            await eventually(lambda: run.samples)
            raise StormrayError("it exited")

    with pytest.raises(StormrayError, match="it exited"):
        await fail()
    assert (values(run)["cpu placement"], values(run)["peak_memory placement"]) == (1, 1)


def test_growth_leaves_out_the_warm_up():
    samples = [Sample(at, 6, {"flat": min(at, 30) * 100, "leak": 500 + 2 * at}) for at in range(0, 91, 7)]
    assert growth(samples, 30, 90) == pytest.approx({"flat": 0, "leak": 120})


def test_growth_leaves_out_the_wait_for_the_last_changes():
    samples = [Sample(at, 6, {"leak": min(at, 1800)}) for at in range(0, 2400, 15)]
    assert growth(samples, 600, 1800) == pytest.approx({"leak": 1200})


@pytest.mark.parametrize(("timed", "pause"), [(False, 20), (True, 0.5)])
async def test_a_slow_answer_lengthens_only_a_wait_that_is_not_timed(monkeypatch, timed, pause):
    sleep, clock = AsyncMock(), itertools.count(step=5)
    monkeypatch.setattr(environment, "asyncio", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(environment, "time", SimpleNamespace(monotonic=clock.__next__))
    env = SimpleNamespace(settings=Settings(), _controller=None)
    await environment.TrialEnvironment.poll(env, AsyncMock(side_effect=[False, True]), timed)
    sleep.assert_awaited_once_with(pause)


@pytest.mark.long
async def test_one_fleet_goes_through_every_phase(tmp_path):
    status, _, progress = await load(
        *("scale", "--services", 4, "--groups", 1, "--zones", 2, "--shards", 1, "--phases", ",".join(PHASES)),
        *("--duration", 4, "--quiet", 0.2, "--node-grace", 0.5, "--timeout", 180),
        *("--json", tmp_path / "report.json", "--controller-log", tmp_path / "log"),
    )
    assert status == 0, progress
    runs = {run.scenario.removeprefix("scale-"): run for run in read(tmp_path / "report.json").runs}
    soak, phases = runs.pop("soak"), {name: values(run) for name, run in runs.items()}
    lost = phases["zone-loss"]
    assert lost["pods_created"] >= lost["pods_lost"] == 24
    assert {name: (each["pods_created"], each["pods_disturbed"]) for name, each in phases.items()} == {
        "burst": (24, 0),
        "rollout": (24, 0),
        "zone-loss": (lost["pods_created"], 0),
        "restart": (0, 0),
        "zone-return": (0, 0),
        # All four groups leave their rack, and the large group's four pods take it.
        "defragment": (28, 24),
    }
    for each in phases.values():
        assert each["actor_restarts"] == 0
        assert each["seconds"] > 0
        assert each["peak_memory tree"] > each["peak_memory shard-0"] > 0
        assert each["peak_memory tree"] > each["peak_memory anonymous"] > 0
    assert min(phases["restart"][f"cpu {actor}"] for actor in ("shard-0", "placement")) > 0
    assert phases["burst"]["other_cpu kube-apiserver"] > 0
    assert (tmp_path / "log").read_text().count("serving ") == 2
    assert all(values(soak)[f"changes {kind}"] for kind in ("scale", "rollout", "rename", "pod"))
    assert values(soak)["pods_created"] == values(soak)["pods_deleted"] > 0
    assert values(soak)["memory_growth tree"] == pytest.approx(growth(soak.samples, 4 / 3, 4)["tree"] / 2**20)
