"""The harness's pure parts: its plan, its counting and its ratios."""

import subprocess
import sys

import pytest
from msgspec.structs import replace

from load_tests.harness.calls import parse_calls, writes
from load_tests.harness.figures import percentile
from load_tests.harness.plan import Size, plan
from load_tests.harness.pods import PodTracker, WatchedPod
from load_tests.harness.processes import anonymous_memory, tree_memory
from load_tests.harness.ratios import add_ratios
from load_tests.harness.scenarios import DRIVERS
from load_tests.harness.settings import PHASES, SCENARIOS, Settings
from load_tests.harness.workload import LoadService, Manifests
from load_tests.mixed_fleet import RoleShape
from load_tests.results import Cluster, Figure, Run
from load_tests.targets import Target
from reconciler.api.errors import StormrayError


def test_every_scenario_has_a_driver_and_a_plan():
    trials = plan(list(SCENARIOS), Settings(phases=PHASES))
    assert {name for trial in trials for name, _ in trial.steps} == set(DRIVERS)


def test_baselines_take_turns_with_ours_at_the_same_size():
    trials = plan(["burst"], Settings())
    assert [trial.contender for trial in trials] == ["stormray", "deployment", "bare"] * 3
    assert {(trial.size, trial.size.pods) for trial in trials} == {(Size(250, 1, 200), 1500)}


def test_nodes_grow_with_the_fleet_and_baselines_ignore_shards():
    trials = plan(["burst"], Settings(services=(25, 250), shards=(1, 4), baselines=("bare",), repeats=1))
    assert [(each.size.nodes, each.contender, each.shards) for each in trials] == [
        (nodes, *turn) for nodes in (20, 200) for turn in (("stormray", 1), ("stormray", 4), ("bare", 0))
    ]


def test_scenarios_on_a_settled_fleet_share_it():
    (trial,) = plan(["idle", "cold-start"], Settings(repeats=2))
    assert trial.steps == (("idle", 0), ("cold-start", 0), ("idle", 1), ("cold-start", 1))
    assert trial.size.pods >= 5000


@pytest.mark.parametrize(
    ("name", "settings", "complaint"),
    [
        ("brust", {}, "no scenario is named 'brust'"),
        ("burst", {"nodes": (196,)}, "needs 200 nodes for 1500 pods"),
        ("packing", {"nodes": (10,)}, "whole racks of 4"),
        ("burst", {"services": (30_000,)}, "more nodes than Kubernetes' limit"),
        ("packing", {"baselines": ("bare",)}, "'bare' is not a baseline of packing"),
        ("burst", {"baselines": ("affinity",)}, "needs --topology"),
        ("packing", {"services": (5,)}, "--services does not apply to packing"),
        ("huge", {"services": (5,)}, "--services does not apply to huge"),
        ("cold-start", {"external": True}, "not --external"),
        ("burst", {"external": True, "shards": (2,)}, "not --external"),
        ("burst", {"external": True, "against": True}, "--against needs"),
        ("burst", {"max_unavailable": 2}, "--max-unavailable does not apply to burst"),
        ("traffic", {"groups": (1,)}, "needs --groups 2 or more"),
        ("traffic", {"policy": "none"}, "needs --topology"),
        ("node-loss", {"real_nodes": True}, "needs simulated nodes"),
    ],
)
def test_what_cannot_be_measured_is_refused(name, settings, complaint):
    with pytest.raises(StormrayError, match=complaint):
        plan([name], Settings(**settings))


@pytest.mark.parametrize(("budget", "groups"), [(None, 1), (3, 3), ("25%", 2), ("1%", 1)])
def test_a_deployment_rolls_as_many_pods_at_a_time_as_a_stormservice(budget, groups):
    files = {"kubeconfig": "", "controller_kubeconfig": ""}
    target = Target(client=None, cluster=Cluster(target="sandbox"), simulated=None, **files)
    manifests, service = Manifests(target, "ns", "none", max_unavailable=budget), LoadService("s", 10)
    assert manifests.storm_service(service)["spec"].get("updateStrategy", {}).get("maxUnavailable") == budget
    rolling = manifests.deployment(service)["spec"]["strategy"]["rollingUpdate"]
    assert rolling == {"maxSurge": 0, "maxUnavailable": 6 * groups}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a proportional set size")
def test_a_trees_memory_includes_a_process_whose_parent_has_gone():
    orphan = "held = b'x' * 2**26; print(flush=True); input()"
    script = 'exec 3<&0; ("$0" -S -c "$1" <&3 2>/dev/null &); read line'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        ["sh", "-c", script, sys.executable, orphan], start_new_session=True, **pipes
    ) as shell:
        shell.stdout.readline()
        assert 2**26 < tree_memory(shell.pid) < 2**26 + 2**25


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says what a file backs")
def test_anonymous_memory_leaves_out_mapped_files(tmp_path):
    (file := tmp_path / "mapped").write_bytes(b"x" * 2**26)
    script = (
        "import mmap, os, sys; mapped = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 0);"
        " copy = mapped.read(); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-S", "-c", script, file], start_new_session=True, **pipes
    ) as child:
        child.stdout.readline()
        assert 2**26 < anonymous_memory(child.pid) < 2**26 + 2**25 < 2**27 < tree_memory(child.pid)


def test_a_percentile_is_a_sample_that_so_many_do_not_exceed():
    assert [percentile(range(300, 0, -1), share) for share in (0.5, 0.99, 1)] == [150, 297, 300]


def test_only_a_workload_controllers_requests_count():
    series = [
        ("POST", "", "pods", "", "201", "1e+06"),
        ("POST", "", "pods", "", "409", "1"),
        ("POST", "", "events", "", "201", "2"),
        ("POST", "policy", "poddisruptionbudgets", "", "201", "3"),
        ("LIST", "", "nodes", "", "200", "4"),
        ("POST", "events.k8s.io", "events", "", "201", "9"),
        ("POST", "", "pods", "binding", "201", "9"),
        ("PATCH", "", "pods", "status", "200", "9"),
        ("PATCH", "", "nodes", "", "200", "9"),
        ("WATCH", "", "pods", "", "200", "9"),
        ("GET", "", "", "/readyz", "200", "9"),
    ]
    line = 'apiserver_request_total{{verb="{}",group="{}",resource="{}",subresource="{}",code="{}"}} {}\n'
    calls = parse_calls("".join(line.format(*each) for each in series))
    assert (writes(calls), calls.total()) == (1_000_006, 1_000_010)
    with pytest.raises(StormrayError, match="no apiserver_request_total"):
        parse_calls("")


def test_a_service_is_met_by_exactly_its_ready_pods_of_its_release():
    pods, pair = PodTracker(), (RoleShape("decode", 2, 1),)

    def put(name, version, **changes):
        pod = WatchedPod("ns", name, name, str(version), "s", "1", 1, f"node-{name}", True, False, None)
        pods.store.put(replace(pod, **changes))
        return not pods.unmet

    pods.expect([LoadService("s", shape=pair)])
    assert [put("a", 1), put("b", 2, ready=False), put("b", 3), put("c", 4)] == [False, False, True, False]
    assert not put("c", 5, ready=False, grace=30)
    put("c", 6, ready=False, grace=0)
    pods.store.remove(pods.store.get("ns", "c"))
    assert not pods.unmet
    assert (len(pods.created), len(pods.readied), len(pods.deleted), pods.finished_deletions) == (3, 3, 1, 1)
    pods.write_off(["node-a"])
    assert pods.unmet
    assert put("d", 7)
    pods.expect([LoadService("s", shape=pair, release=2)])
    assert pods.unmet


def run(contender="stormray", repeat=0, finished=True, pods=60, shards=None, **figures):
    sizes = {"pods": pods} | ({"shards": shards} if shards else {})
    named = {name: Figure(value, "", "neither") for name, value in figures.items()}
    return Run(
        scenario="s", contender=contender, repeat=repeat, finished=finished, sizes=sizes, figures=named
    )


def ratios(*runs):
    add_ratios(runs)
    return {name: figure.value for name, figure in runs[0].figures.items() if "_vs_" in name}


def test_speed_is_compared_within_a_repeat_and_a_size():
    assert ratios(
        run(shards=2, pods_per_second=150),
        run("deployment", pods_per_second=100),
        run("deployment", repeat=1, pods_per_second=1),
        run("deployment", pods=600, pods_per_second=1),
        run("bare", finished=False, pods_per_second=1),
    ) == {"speed_vs_deployment": 1.5}


def test_the_busiest_shard_is_compared_with_an_even_share():
    assert ratios(
        run(shards=4, busiest_shard_cpu=3, busiest_shard_cache=25),
        run(shards=1, busiest_shard_cpu=8, busiest_shard_cache=100),
        run(shards=2, busiest_shard_cpu=5, busiest_shard_cache=50),
    ) == {"busiest_cpu_vs_even": 1.5, "busiest_cache_vs_even": 1}


def test_costs_are_compared_with_the_smallest_size():
    assert ratios(
        run(pods=600, shards=2, cpu_per_pod=3, memory_per_pod=5),
        run(pods=60, shards=2, cpu_per_pod=2, memory_per_pod=0),
        run(pods=6, shards=4, cpu_per_pod=1),
    ) == {"cpu_per_pod_vs_smallest": 1.5}


def test_a_further_pod_costs_none_of_the_fixed_memory():
    runs = [run(pods=pods, shards=2, shard_memory_per_pod=(6000 + 4 * pods) / pods) for pods in (1000, 100)]
    add_ratios(runs)
    assert runs[0].figures["shard_memory_per_added_pod"].value == pytest.approx(4)
