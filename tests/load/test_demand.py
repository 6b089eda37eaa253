"""`stormray-load demand`: cutting a history down, judging agreement, and one short run."""

import asyncio
import sys
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from load_tests.cli import app
from load_tests.demand import measure
from load_tests.demand.agreement import figures_of, tolerance_of
from load_tests.demand.excerpt import Source, read_excerpt, source_of
from load_tests.demand.live import LiveOutcome
from load_tests.demand.simulated import simulate
from load_tests.demand.tally import SAMPLES_PER_STEP, Sample, Tally, Terms
from load_tests.results import Cluster, read
from reconciler.api.errors import StormrayError
from stormray.inventory.snapshot import ClusterSnapshot
from stormray.simulate.demand.replay import replay
from tests.support import third_party
from tests.support.dumps import as_yaml, fleet, listing
from tests.support.manifests import BY_RACK, role, service

HOUR = 3600
# On two racks of two nodes. `filler` keeps the small groups apart, so the first large group needs a move.
# The second is more than the fleet can hold.
STORY = [
    (0, "small", 1),
    (600, "filler", 1),
    (1200, "small", 2),
    (1800, "filler", 0),
    (2400, "large", 1),
    (3000, "large", 2),
]


def source(folder, rows=STORY, racks=2):
    def held(name, pods):
        return service(
            role(replicas=pods, gpus=8), name=name, replicas=0, topologyPolicy=BY_RACK, whenUnplaceable="Hold"
        )

    files = {
        "services.yaml": as_yaml(held("small", 1), held("filler", 1), held("large", 2)),
        "cluster.yaml": as_yaml(listing(fleet(zones=1, racks=racks))),
        "demand.csv": "\n".join(
            ",".join(map(str, row)) for row in [("seconds", "service", "replicas"), *rows]
        ),
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    services, cluster, demand = (str(folder / name) for name in files)
    return Source([services], cluster, demand)


def flags(files):
    return ["-f", *files.files, "--cluster", files.cluster, "--demand", files.demand]


def test_an_excerpt_begins_with_the_demand_of_its_moment(tmp_path):
    excerpt = read_excerpt(source(tmp_path), nodes=4, skip=1800, seconds=1200, seed=0)

    changes = [(each.seconds, each.service, each.replicas) for each in excerpt.changes]
    assert changes == [(0, "large", 0), (0, "small", 2), (600, "large", 1)]
    assert (excerpt.steps, {name: each.gpus for (_, name), each in excerpt.services.items()}) == (
        2,
        {"small": 8, "large": 16},
    )


def test_scaling_down_keeps_the_share_of_even_a_service_of_one_group(tmp_path):
    files = source(tmp_path, [(0, "small", 40), (0, "large", 1)], racks=8)

    kept = [read_excerpt(files, 4, 0, HOUR, seed).first_replicas for seed in range(40)]

    assert {each["default", "small"] for each in kept} == {10}
    assert 5 <= sum(each.get(("default", "large"), 0) for each in kept) <= 15


@pytest.mark.parametrize("speed", [1, 60])
def test_the_tally_is_what_simulate_reports_at_any_speed(tmp_path, speed):
    excerpt, terms = read_excerpt(source(tmp_path), 4, 0, HOUR, 0), Terms(1, 240, 600, True, None)
    cluster, workloads = ClusterSnapshot(excerpt.nodes), [each.workload for each in excerpt.services.values()]
    outcome = replay(cluster, workloads, excerpt.changes, terms.config, terms.start_seconds)

    tally = simulate(excerpt, replace(terms, speed=speed), cluster)

    assert (tally.starts, tally.moves) == (outcome.starts, outcome.moves) == (4, 1)
    # A round of the engine takes a quarter of a second on any clock.
    hours = tally.waiting_gpu_hours, tally.avoidable_gpu_hours
    assert hours == pytest.approx((outcome.waiting_gpu_hours, outcome.avoidable_gpu_hours), abs=0.005 * speed)
    assert tally.placed_gpus == [8, 16, 24, 16, 32, 32]


def tally(starts=10, moves=3, waiting=(0, 0, 0, 0)):
    samples = [Sample(100, gpus, 100) for gpus in waiting for _ in range(SAMPLES_PER_STEP)]
    return Tally(starts, moves, samples, HOUR)


@pytest.mark.parametrize(
    ("live", "beyond"),
    [
        (tally(starts=8, moves=5, waiting=(0, 12, 0, 0)), set()),
        (tally(starts=14), {"starts"}),
        (tally(starts=7), {"starts"}),
        (tally(moves=0), {"moves"}),
        (tally(waiting=(8, 8, 0, 0)), {"waiting_gpu_hours", "avoidable_gpu_hours", "placed_gpus_gap"}),
    ],
)
def test_the_tolerance_is_the_simulators_own_spread_and_one_decision(live, beyond):
    tolerance = tolerance_of(tally(), [tally(starts=11), tally(waiting=(4, 0, 0, 0))], largest_gpus=8)
    assert set(tolerance.exceeded(figures_of(live, tally()))) == beyond


@pytest.mark.parametrize(
    ("more", "said"),
    [
        (["--skip-hours", "1"], "lasts 1 hours; lower --skip-hours"),
        (["--speed", "1000"], "lower --speed to 150 or less"),
        (["--speed", "1"], "would take over 3600 s; raise --timeout"),
        (["--json", "/nonexistent/report.json"], "cannot write"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(tmp_path, more, said):
    with pytest.raises(StormrayError, match=said):
        CliRunner().invoke(app, ["demand", *flags(source(tmp_path)), *more], catch_exceptions=False)


def test_without_files_it_plays_the_example_and_with_some_it_wants_all():
    assert read_excerpt(source_of(None, None, None), 64, 0, HOUR, 0).steps == 6
    with pytest.raises(StormrayError, match="give all of --file, --cluster and --demand"):
        source_of(["services.yaml"], None, None)


def test_a_controller_that_starts_nothing_fails_the_check_and_is_still_reported(tmp_path, monkeypatch):
    async def idle(excerpt, terms, timeout):
        samples = [Sample(32, 32, 32)] * (excerpt.steps * SAMPLES_PER_STEP)
        return LiveOutcome(
            Tally(0, 0, samples, excerpt.step), ClusterSnapshot(excerpt.nodes), Cluster(target="sandbox")
        )

    monkeypatch.setattr(measure, "play", idle)
    monkeypatch.setattr(measure, "SHUFFLES", 2)
    arguments = ["demand", "--movable", *flags(source(tmp_path)), "--json", str(tmp_path / "report.json")]

    with pytest.raises(
        StormrayError, match="disagrees with the simulator: starts is 0, outside 2 to 6; waiting"
    ):
        CliRunner().invoke(app, arguments, catch_exceptions=False)

    assert read(tmp_path / "report.json").runs[0].figures["waiting_gpu_hours"].value == pytest.approx(32)


async def agreed(folder, *arguments):
    """The figures by contender, of a run that found no disagreement."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "load_tests", "demand", "--movable", *arguments),
        *("--json", folder / "report.json"),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output, _ = await process.communicate()
    assert process.returncode == 0, output.decode()
    runs = read(folder / "report.json").runs
    return {run.contender: {name: each.value for name, each in run.figures.items()} for run in runs}


@pytest.mark.long
async def test_the_controller_makes_the_move_that_the_simulator_makes(tmp_path):
    figures = await agreed(tmp_path, *flags(source(tmp_path)), "--speed", "75", "--start-seconds", "120")

    for each in (figures["stormray"], figures["simulate"]):
        assert (each["starts"], each["moves"]) == (3, 1)
        assert each["waiting_gpu_hours"] > each["avoidable_gpu_hours"] > 0


@pytest.mark.long
async def test_an_hour_of_the_week_agrees_on_64_nodes(tmp_path):
    cluster, demand, services = (
        str(*third_party.paths(f"fleet-week/{name}.*")) for name in ("cluster", "demand", "services")
    )

    figures = await agreed(
        tmp_path, *flags(Source([services], cluster, demand)), "--skip-hours", "58", "--hours", "1"
    )

    assert figures["stormray"]["starts"] > 0
    assert figures["stormray"]["waiting_gpu_hours"] > 0
