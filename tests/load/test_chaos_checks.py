"""Each of the chaos suite's checks objects to the harm it is for, and lets its nearest lawful case pass."""

import copy
import itertools
from dataclasses import replace

import pytest

from load_tests.chaos.checks import outcome
from load_tests.chaos.checks.cluster import AIBRIX
from load_tests.chaos.checks.leases import LeaseHistory
from load_tests.chaos.checks.observer import Observer
from load_tests.chaos.workload import ChaosService
from stormray.sandbox import RACK, Change

READY = {"conditions": [{"type": "Ready", "status": "True"}]}
RACKS = {"a1": "a", "a2": "a", "b1": "b", "b2": "b"}
CHAT = ChaosService("chat", "rack", replicas=2, roles=(2, 2, 1))


class History:
    """A converged service in rack a. Its RoleSets are g0, g1..., with replicas like g0-prefill-1."""

    def __init__(self, service=CHAT):
        self.observer, self.service, self.bodies = Observer(), service, {}
        self.now = 0.0
        self.cluster, self._revisions = self.observer.cluster, itertools.count(1)
        for node, rack in RACKS.items():
            self.create("Node", node, None, {}, {RACK: rack})
        self.create("StormService", "chat", None, service.spec())
        for index in range(service.replicas):
            self.group(f"g{index}", index)
        assert self.found == []

    @property
    def found(self):
        return [each.check for each in self.observer.violations]

    def put(self, name, body):
        self.bodies[name] = body
        self.observer.see(Change(next(self._revisions), name, copy.deepcopy(body)), self.now)

    def create(self, kind, name, owner, spec, labels=None, annotations=None, ready=True):
        metadata = {"name": name, "uid": name, "generation": 1, "labels": labels or {}}
        metadata |= {"annotations": annotations or {}, "ownerReferences": [{"uid": owner}] if owner else []}
        status = {"observedGeneration": 1} | (READY if ready else {})
        self.put(name, {"kind": kind, "metadata": metadata, "spec": spec, "status": status})

    def pod(self, name, owner, role, index=None, image=1, node="a1", ready=True, key="role-replica-index"):
        labels = {"role-name": role} | ({} if index is None else {AIBRIX + key: str(index)})
        spec = {"nodeName": node, "containers": [{"image": f"engine:{image}"}, {"image": "sidecar:1"}]}
        self.create("Pod", name, owner, spec, labels, ready=ready)

    def group(self, name, index, image=1):
        spec = replace(self.service, image=image).spec()["template"]["spec"]
        self.create("RoleSet", name, "chat", spec, annotations={AIBRIX + "roleset-index": str(index)})
        for n in range(2):
            self.pod(f"{name}-router-{n}", name, "router", image=image)
            self.pod(f"{name}-prefill-{n}", name, "prefill", n, image, "a2" if name == "g1" else "a1")
        labels = {"role-name": "decode", AIBRIX + "role-replica-index": "0"}
        self.create("PodSet", f"{name}-decode-0", name, spec["roles"][2], labels)
        for n in range(2):
            self.pod(f"{name}-decode-0-{n}", f"{name}-decode-0", "decode", n, image, key="pod-group-index")

    def respec(self, name, handled=True, **changes):
        body, spec = self.bodies[name], replace(self.service, **changes).spec()
        body["spec"] = spec if name == "chat" else spec["template"]["spec"]
        body["metadata"]["generation"] += 1
        body["status"]["observedGeneration"] += handled
        self.put(name, body)

    def delete(self, *names):
        for name in names:
            self.bodies[name]["metadata"]["deletionTimestamp"] = "now"
            self.put(name, self.bodies[name])

    def vanish(self, name):
        self.put(name, None)

    def probe(self, name, ready, restarts=0):
        running = [
            {"name": str(at), "image": each["image"], "restartCount": 0 if at else restarts}
            for at, each in enumerate(self.bodies[name]["spec"]["containers"])
        ]
        self.put(
            name, self.bodies[name] | {"status": {"containerStatuses": running} | (READY if ready else {})}
        )

    def patch(self, name, image="engine:2"):
        """The kubelet has yet to notice."""
        self.probe(name, "conditions" in self.bodies[name]["status"])
        self.bodies[name]["spec"]["containers"][0]["image"] = image
        self.put(name, self.bodies[name])

    def annotate(self, name, key, value):
        """None removes it."""
        annotations = self.bodies[name]["metadata"]["annotations"] | {key: value}
        self.bodies[name]["metadata"]["annotations"] = {k: v for k, v in annotations.items() if v}
        self.put(name, self.bodies[name])

    def drain(self, *names, on=True):
        for name in names:
            key = "stormray.dev/drain" if self.bodies[name]["kind"] == "RoleSet" else "aibrix.ai/draining"
            self.annotate(name, key, "true" if on else None)

    def lose(self, *nodes):
        for node in nodes:
            self.put(node, self.bodies[node] | {"status": {}})

    def unconverged(self, **changes):
        return [each.detail for each in outcome.unconverged(self.cluster, {"chat": replace(CHAT, **changes)})]


@pytest.fixture
def history():
    return History()


@pytest.mark.parametrize("how", [History.delete, History.vanish])
@pytest.mark.parametrize("name", ["g0", "g0-router-0", "g0-prefill-1", "g0-decode-0", "g0-decode-0-1"])
def test_deleting_what_is_wanted(history, name, how):
    how(history, name)
    assert history.found == ["budget"]


@pytest.mark.parametrize(
    ("owner", "first", "second"),
    [("chat", "g0", "g1"), ("g0", "g0-router-0", "g0-router-1"), ("g0", "g0-prefill-0", "g0-prefill-1")],
)
def test_a_rollout_may_go_down_to_the_floor_and_no_further(history, owner, first, second):
    history.respec(owner, image=2)
    history.delete(first)
    assert history.found == []
    history.delete(second)
    assert history.found == ["budget"]


@pytest.mark.parametrize(("ready", "found"), [(True, []), (False, ["budget"])])
def test_without_unavailability_the_surge_must_be_ready_first(ready, found):
    history = History(replace(CHAT, budget=(1, 0)))
    history.respec("g0", image=2)
    history.pod("surge", "g0", "prefill", 0, image=2, ready=ready)
    history.delete("g0-prefill-0")
    assert history.found == found


def test_scaling_in_takes_the_surplus_with_its_pods_and_no_more(history):
    history.respec("chat", replicas=1)
    history.delete("g1", "g1-router-0", "g1-router-1", "g1-decode-0-0")
    history.respec("g0", roles=(2, 1, 1))
    history.delete("g0-prefill-1")
    assert history.found == []
    history.delete("g0-prefill-0")
    assert history.found == ["budget"]


@pytest.mark.parametrize(("handled", "found"), [(False, []), (True, ["ceiling"])])
def test_an_earlier_spec_counts_until_the_next_is_handled(history, handled, found):
    history.respec("chat", replicas=3)
    history.respec("chat", handled, replicas=2)
    history.group("g2", 2)
    assert history.found == found


def test_a_terminating_replica_counts_toward_the_ceiling(history):
    history.respec("g0", image=2)
    history.delete("g0-router-0")
    history.pod("early", "g0", "router", image=2)
    assert history.found == ["ceiling"]


def test_a_move_gets_one_more_group_and_takes_only_what_was_hit(history):
    history.lose("a2")
    history.group("g2", 2)
    history.delete("g1-prefill-0")
    history.pod("replacement", "g1", "prefill", 0)
    assert history.found == []
    history.group("g3", 3)
    history.delete("g1", "g0-router-0")
    assert history.found == ["ceiling", "budget"]


def test_an_outage_excuses_nothing_once_it_is_over(history):
    node = history.bodies["a2"]
    history.lose("a2")
    history.put("a2", node)
    history.cluster.mark_converged()
    history.delete("g1")
    assert history.found == ["budget"]


def test_nothing_moves_while_most_nodes_are_down(history):
    history.lose("a2", "b1", "b2")
    history.delete("g1-prefill-0")
    assert history.found == ["budget"]


def test_duplicate_indexes():
    history = History(replace(CHAT, budget=(1, 0)))
    history.group("g2", 1)
    history.pod("twin", "g0", "prefill", 1)
    history.pod("member", "g0-decode-0", "decode", 1, key="pod-group-index")
    assert history.found == ["index", "index", "ceiling", "index"]


@pytest.mark.parametrize(
    ("placement", "node", "found"), [("rack", "b1", ["split"]), ("rack", "a2", []), ("plain", "b1", [])]
)
def test_binding_a_pod_away_from_its_group(placement, node, found):
    history = History(replace(CHAT, placement=placement, budget=(1, 0)))
    history.pod("late", "g0", "router", node="", ready=False)
    history.bodies["late"]["spec"]["nodeName"] = node
    history.put("late", history.bodies["late"])
    assert history.found == found


def test_convergence(history):
    assert history.unconverged() == []
    assert "StormService chat has 2 RoleSets and wants 3" in history.unconverged(replicas=3)
    assert "Pod g0-router-0 is outdated" in history.unconverged(image=2)
    assert "wants 1 of role prefill" in history.unconverged(roles=(2, 1, 1))[0]
    history.put("g0-decode-0-1", history.bodies["g0-decode-0-1"] | {"status": {}})
    history.respec("chat", handled=False)
    unready, unreported = history.unconverged()
    assert unready == "PodSet g0-decode-0 is not ready"
    assert "does not report" in unreported


def test_stuck_finalizers_and_orphans(history):
    assert [*outcome.stuck(history.cluster), *outcome.orphans(history.cluster, {"chat"})] == []
    history.delete("g0-decode-0")
    assert [each.check for each in outcome.stuck(history.cluster)] == ["finalizer"]
    history.vanish("g0-decode-0")
    assert [each.check for each in outcome.orphans(history.cluster, {"chat"})] == ["orphan"] * 2


@pytest.mark.parametrize(
    ("metrics", "leaks"),
    [("stormray_placement_reservations 0.0", 0), ("stormray_placement_reservations 2.0", 1), ("", 1)],
)
def test_leaked_reservations(metrics, leaks):
    assert len(list(outcome.leaks(metrics))) == leaks


def renewal(name, holder):
    return {"metadata": {"name": name}, "spec": {"holderIdentity": holder, "leaseDurationSeconds": 3}}


JOB, SHARD = "stormray", "stormray.shard-0"


@pytest.mark.parametrize(
    ("later", "writer", "at", "objection"),
    [
        pytest.param([], "s", 2.9, "", id="held"),
        pytest.param([(JOB, "j"), (SHARD, "s")], "s", 4, "", id="renewed"),
        pytest.param([(JOB, "j")], "s", 4, "1.00 s after losing a shard's Lease", id="expired"),
        pytest.param([(SHARD, "s")], "s", 4, "1.00 s after losing the job's Lease", id="job expired"),
        pytest.param([(SHARD, "")], "s", 2.5, "0.50 s after losing a shard's Lease", id="released"),
        pytest.param([(SHARD, "t")], "s", 2.5, "0.50 s after losing a shard's Lease", id="taken"),
        pytest.param([], "j", 1, "without ever holding a shard's Lease", id="never held"),
    ],
)
def test_writing_without_a_lease(later, writer, at, objection):
    history = LeaseHistory()
    for moment, leases in ((0, [(JOB, "j"), (SHARD, "s")]), (2, later)):
        for name, holder in leases:
            history.stored("job-1", renewal(name, holder), sent=moment, now=moment)
    assert history.objection("job-1", writer, at) == objection


def evicted(history, name):
    body = history.bodies[name]
    mark = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
    history.put(name, body | {"status": {"conditions": [*body["status"].get("conditions", ()), mark]}})
    history.put(name, None)


@pytest.mark.parametrize(("second", "found"), [("g0-router-1", []), ("g1-router-0", ["eviction"])])
def test_evictions_may_break_one_group_only(second, found):
    history = History(replace(CHAT, operated=True))
    history.cluster.mark_converged()
    history.put("a1", history.bodies["a1"] | {"spec": {"unschedulable": True}})

    evicted(history, "g0-router-0")
    evicted(history, second)

    assert history.found == found


@pytest.mark.parametrize(
    ("then", "found"),
    [
        pytest.param([], [], id="it may not have been seen"),
        pytest.param([("delete", "g0-router-1")], ["budget"], id="it excuses one deletion"),
        pytest.param(
            [("pod", "later", "g0", "router", None, 2), ("delete", "g0-router-1")],
            ["budget"],
            id="whoever sees a later pod get ready has seen it",
        ),
    ],
)
def test_a_surge_pod_may_be_evicted_just_as_the_one_that_it_replaces_goes(then, found):
    history = rolling_with_an_evicted_surge_pod(ready=True)

    history.delete("g0-router-0")
    history.vanish("g0-router-0")
    for step, *arguments in then:
        getattr(history, step)(*arguments)

    assert history.found == found


@pytest.mark.parametrize("ready", [False, True])
def test_an_evicted_surge_pod_excuses_nothing_if_it_was_never_ready_or_all_has_converged_since(ready):
    history = rolling_with_an_evicted_surge_pod(ready)
    if ready:
        history.cluster.mark_converged()

    history.delete("g0-router-0")

    assert history.found == ["budget"]


def rolling_with_an_evicted_surge_pod(ready):
    history = History(replace(CHAT, budget=(1, 0)))
    history.respec("g0", image=2)
    history.pod("surge", "g0", "router", image=2, node="a2", ready=ready)
    history.put("a2", history.bodies["a2"] | {"spec": {"unschedulable": True}})
    evicted(history, "surge")
    return history


@pytest.mark.parametrize(("ready", "found"), [(True, []), (False, ["order"])])
def test_a_role_starts_only_after_those_that_it_follows(ready, found):
    history = History(replace(CHAT, replicas=1, operated=True))
    history.respec("chat", replicas=2)
    history.create("RoleSet", "g1", "chat", spec := history.bodies["g0"]["spec"])
    for index in range(2):
        history.pod(f"g1-prefill-{index}", "g1", "prefill", index, ready=ready)

    history.create("PodSet", "g1-decode-0", "g1", spec["roles"][2], {"role-name": "decode"})

    assert history.found == found


def test_a_partition_keeps_its_rolesets():
    history = History(replace(CHAT, budget=(0, 2)))
    history.respec("chat", image=2, partition=1)

    history.put("g1", None)
    assert history.found == []
    history.put("g0", None)
    assert history.found == ["partition"]


def canary(strategy):
    """Four RoleSets at image 2, of which three are to stay."""
    history = History(replace(CHAT, replicas=0, image=2, strategy=strategy, budget=(1, 1)))
    history.respec("chat", replicas=4)
    for index in range(4):
        history.group(f"g{index}", index, image=2)
    history.respec("chat", replicas=4, image=3, partition=3)
    return history


def test_a_partition_holds_against_rewriting_too():
    history = canary("InPlaceUpdate")
    history.respec("g0", image=3)
    assert history.found == []
    history.respec("g1", image=3)
    history.respec("g2", image=1)
    assert history.found == ["partition", "partition"]


@pytest.mark.parametrize(("moving", "found"), [(False, ["partition"]), (True, [])])
def test_only_a_move_lets_a_new_roleset_stand_in_for_a_held_one(moving, found):
    history = canary("RollingUpdate")
    if moving:
        history.lose("a2")
    history.group("g4", 4, image=2 if moving else 1)
    history.delete("g1", "g0")
    assert history.found == found


def test_an_undo_takes_the_canary_back_although_the_partition_stays():
    history = canary("InPlaceUpdate")
    history.respec("g0", image=3)
    history.respec("chat", replicas=4, image=2, partition=3)
    history.respec("g0", image=2)
    assert history.found == []


def test_what_is_on_an_earlier_revision_is_held_under_the_next_spec():
    history = canary("RollingUpdate")
    history.group("g4", 4, image=1)
    history.respec("chat", replicas=4, image=4, partition=3)
    history.delete("g1", "g0")
    assert history.found == []


def test_only_a_partition_that_came_late_may_end_with_fewer_to_hold(history):
    history.respec("chat", partition=1)
    assert history.unconverged(partition=1, late_partition=True) == []
    assert "has 0 RoleSets on an earlier revision" in history.unconverged(partition=1)[0]


@pytest.mark.parametrize("back", [False, True], ids=["still-unready", "ready-again"])
@pytest.mark.parametrize(
    ("owner", "first", "second", "pod", "how"),
    [
        ("chat", "g0", "g1", "g1-router-0", History.delete),
        ("g0", "g0-router-0", "g0-router-1", "g0-router-1", History.delete),
        ("g0", "g0-prefill-0", "g0-prefill-1", "g0-prefill-1", History.delete),
        ("g0", "g0-prefill-0", "g0-prefill-1", "g0-prefill-1", History.patch),
    ],
)
def test_a_stalled_rollout_may_not_take_a_replica_that_flaps(history, owner, first, second, pod, how, back):
    history.respec(owner, image=2)
    how(history, first)
    history.probe(pod, ready=False)
    history.probe(pod, ready=back)
    assert history.found == []
    how(history, second)
    assert history.found == ["flap"]


@pytest.mark.parametrize(("ready", "found"), [(True, []), (False, ["flap"])])
def test_a_podset_that_flaps_goes_once_its_replacement_is_ready(ready, found):
    history = History(replace(CHAT, budget=(1, 0)))
    history.respec("g0", image=2)
    labels = history.bodies["g0-decode-0"]["metadata"]["labels"]
    history.create("PodSet", "surge", "g0", history.bodies["g0"]["spec"]["roles"][2], labels)
    for index in range(2):
        history.pod(f"surge-{index}", "surge", "decode", index, 2, ready=ready, key="pod-group-index")
    history.probe("g0-decode-0-1", ready=False)
    history.delete("g0-decode-0")
    assert history.found == found


def test_the_budget_may_be_spent_on_a_replica_that_flaps_and_one_that_never_started_is_free(history):
    history.respec("g0", image=2)
    history.probe("g0-router-0", ready=False)
    history.vanish("g0-router-0")
    history.pod("crashing", "g0", "router", image=2, ready=False)
    history.respec("g0", image=3)
    history.delete("crashing")
    assert history.found == []


@pytest.mark.parametrize(
    ("restarts", "short", "found"), [(1, True, []), (0, True, ["budget"]), (1, False, ["budget"])]
)
def test_a_member_that_has_restarted_may_go_once_its_podset_is_short(history, restarts, short, found):
    history.probe("g0-decode-0-0", ready=True, restarts=restarts)
    if short:
        history.vanish("g0-decode-0-1")
        history.observer.violations.clear()
    history.delete("g0-decode-0-0")
    assert history.found == found


@pytest.mark.parametrize(("restarted", "found"), [(True, []), (False, ["budget"])])
def test_a_pod_that_is_patched_is_out_of_service_until_it_runs_the_new_image(history, restarted, found):
    history.respec("g0", image=2)
    history.patch("g0-router-0", "mirror.example/engine:2")
    if restarted:
        history.probe("g0-router-0", ready=True)
    history.patch("g0-router-1")
    assert history.found == found
