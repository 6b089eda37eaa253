"""The scenario `traffic`: how its requests are routed and lost, what it reports, and a small run."""

import pytest
from msgspec.structs import replace

from load_tests.harness.runner import Runner
from load_tests.harness.traffic.gateway import SimulatedGateway
from load_tests.harness.traffic.pods import ServingPod
from load_tests.harness.traffic.requests import LOST, SERVED, UNROUTED, Traffic
from load_tests.report.page import page_of
from load_tests.results import Figure, read
from tests.load.reports import invoke, runs
from tests.load.test_harness_command import load, values

PHASES = ("scale-in", "rollout", "role-scale-in", "move")
LONGEST = 4


def pod(name, role, roleset="a", replica=None, leads=True):
    return ServingPod(
        *("default", name, name, "1", "chat", roleset, role, replica or name),
        *(leads, True, False, False, "engine:1", "engine:1", 0),
    )


PREFILL = pod("prefill", "prefill")
LEADER, WORKER = pod("leader", "decode", replica="set"), pod("worker", "decode", replica="set", leads=False)


def routed(*pods):
    gateway = SimulatedGateway()
    for each in pods:
        gateway.see(None, each)
    return {each.name for each in gateway.route("chat", (0.5, 0.5, 0.5))}


def test_a_request_needs_a_prefill_and_every_member_of_a_decode_of_one_roleset():
    assert routed(PREFILL, LEADER, WORKER, pod("other", "prefill", "b")) == {"prefill", "leader", "worker"}
    assert routed(replace(PREFILL, roleset="b"), LEADER, WORKER) == set()


@pytest.mark.parametrize("change", [{"ready": False}, {"draining": True}, {"terminating": True}])
def test_the_gateway_skips_a_replica_whose_first_pod_does_not_serve(change):
    assert routed(PREFILL, replace(LEADER, **change), WORKER) == set()


def started(seed=1):
    traffic = Traffic(50, LONGEST, seed)
    for each in (PREFILL, LEADER, WORKER):
        traffic.gateway_sees(None, each, 0)
        traffic.happened(None, each, 0)
    traffic.start(["chat"], 0)
    return traffic


def test_a_seed_fixes_the_requests_and_none_is_lost_for_no_reason():
    assert started().collect(60) == started().collect(60) != started(2).collect(60)
    assert +started().collect(60) == {SERVED: pytest.approx(50 * 58, rel=0.1)}


@pytest.mark.parametrize("change", [None, {"terminating": True}, {"restarts": 1}, {"image": "engine:2"}])
@pytest.mark.parametrize(("drain", "lost"), [(0, True), (0.9 * LONGEST, True), (LONGEST, False)])
def test_requests_are_lost_with_any_of_their_pods_unless_it_drained_for_long_enough(change, drain, lost):
    traffic = started()
    traffic.gateway_sees(LEADER, replace(LEADER, draining=True), 10)
    traffic.happened(WORKER, change and replace(WORKER, **change), 10 + drain)
    outcomes = traffic.collect(20)
    assert (outcomes[LOST] > 0) is lost
    assert outcomes[UNROUTED] > 0


@pytest.mark.parametrize("after", [None, replace(WORKER, restarts=1)])
def test_requests_are_lost_until_the_gateway_hears_that_their_pod_has_stopped(after):
    traffic = started()
    traffic.happened(WORKER, after, 10)
    traffic.collect(10)
    assert set(+traffic.collect(20)) == {LOST}


@pytest.mark.parametrize(("contender", "status"), [("stormray", 1), ("no-drain", 0)])
def test_the_command_fails_if_a_request_is_lost_with_a_drain(monkeypatch, capsys, contender, status):
    async def lose(self, *_):
        self._report.runs += runs(1, contender=contender, figures={"lost": Figure(2, "requests", "lower")})

    monkeypatch.setattr(Runner, "run", lose)
    code, _, errors = invoke(capsys, "run", "traffic")
    assert (code, "requests were lost" in errors) == (status, bool(status))


@pytest.mark.long
async def test_no_request_is_lost_with_a_drain_and_some_are_in_each_phase_without(tmp_path):
    flags = "--services", 3, "--groups", 2, "--drain", 1, "--rate", 50, "--shards", 1, "--quiet", 0.1
    status, table, errors = await load("traffic", *flags, "--repeats", 1, "--json", tmp_path / "report.json")
    assert status == 0, table + errors
    report = read(tmp_path / "report.json")
    assert [run.contender for run in report.runs] == ["stormray", "no-drain"]
    drained, undrained = map(values, report.runs)
    for phase in PHASES:
        assert drained[f"requests {phase}"] > drained[f"lost {phase}"] == 0
        assert undrained[f"requests {phase}"] > undrained[f"lost {phase}"] > 0
        assert f"lost {phase}" in table
    assert drained["unrouted"] == 0
    assert "Lost requests by phase" in page_of({"report": report})
