"""Each check of making room objects to the harm it is for, and lets its nearest lawful case pass."""

import json
from collections import Counter

import pytest

from load_tests.chaos import __main__ as command
from load_tests.chaos.checks.observer import Observer
from load_tests.chaos.checks.room import trespass, unfinished
from load_tests.chaos.environment import ChaosTiming
from load_tests.chaos.report import room_made
from load_tests.chaos.room.play import RoomResult
from load_tests.chaos.room.scenarios import PRIORITIES, SCENARIOS, PoolService
from load_tests.chaos.room.schedule import TARGETS, room_schedule
from load_tests.chaos.trial import SeedResult, run_trial
from reconciler.api.errors import StormrayError
from reconciler.render.slots import slot_of
from stormray.sandbox import RACK
from tests.load.test_chaos_checks import History


class Pool(History):
    """`small` has the ready group s0 on node a1. `large` has l0, which waits and is nominated rack a."""

    def __init__(self, priority="low", movable=True, nominated="a"):
        super().__init__()
        self.observer = Observer()
        self.cluster, self.room, nodes = self.observer.cluster, self.observer.room, ("a1", "a2", "b1")
        for name in nodes:
            self.put(name, self.bodies[name])
        for name, value in PRIORITIES.items():
            self.put(name, {"kind": "PriorityClass", "metadata": {"name": name, "uid": name}, "value": value})
        for each in (
            PoolService("small", priority, "Hold", movable=movable),
            PoolService("large", "middle", "Hold"),
        ):
            self.create("StormService", each.name, None, each.manifest()["spec"])
        self.roleset("s0", "small")
        self.start("s0", "a1")
        self.roleset("l0", "large")
        self.says("l0", "Nominated", f"{RACK}={nominated}: it waits" if nominated else "")
        assert self.found == []

    def roleset(self, name, service, annotations=None):
        self.create(
            "RoleSet", name, service, self.bodies[service]["spec"]["template"]["spec"], {}, annotations
        )

    def start(self, group, node):
        spec = {"nodeName": node, "containers": [{"image": "engine:1"}]}
        planned = {"stormray.dev/planned-node": node}
        self.create("Pod", f"{group}-pod", group, spec, {"role-name": "engine"}, planned)

    def says(self, name, kind, message):
        conditions = [{"type": kind, "status": "True", "message": message}] if message else []
        self.put(name, self.bodies[name] | {"status": {"conditions": conditions}})

    def succeed(self, old="s0", new="s1", reason="Defragment"):
        order = json.dumps({"roleset": old, "reason": reason, "cause": "default/l0"})
        self.roleset(new, "small", {"stormray.dev/succeeds": old, "stormray.dev/move": order})

    def end(self, group):
        self.delete(group, f"{group}-pod")
        self.vanish(f"{group}-pod")
        self.vanish(group)

    def move(self):
        self.succeed()
        self.start("s1", "b1")
        self.drain("s0", "s0-pod")
        self.end("s0")

    def cordon(self, node):
        self.put(node, self.bodies[node] | {"spec": {"unschedulable": True}})


def test_a_lawful_move_is_counted_and_passes_each_of_its_points():
    (pool := Pool()).move()
    assert (pool.found, pool.room.counts) == ([], {"moves": 1})
    assert tuple(pool.room.points) == SCENARIOS["defragment"][1]


@pytest.mark.parametrize("reason", ["Defragment", "Drain"])
def test_a_group_that_goes_before_its_successor_is_ready(reason):
    (pool := Pool()).cordon("a1")
    pool.succeed(reason=reason)
    pool.delete("s0")
    assert pool.found == ["move"]


def test_a_group_that_drains_before_its_successor_is_ready():
    (pool := Pool()).succeed()
    pool.drain("s0")
    assert pool.found == ["move"]


def test_a_ready_group_of_which_only_a_pod_drains():
    (pool := Pool()).drain("s0-pod")
    assert pool.found == ["whole"]


def test_a_successor_may_be_given_up_while_its_predecessor_serves():
    (pool := Pool()).succeed()
    pool.start("s1", "b1")
    pool.end("s1")
    assert (pool.found, pool.room.counts) == ([], {"abandoned": 1})


def test_a_ready_group_that_loses_only_a_pod():
    (pool := Pool()).delete("s0-pod")
    assert pool.found == ["whole"]


def test_a_move_of_what_is_not_movable():
    (pool := Pool(movable=False)).succeed()
    assert pool.found == ["movable"]


def test_a_move_adds_one_roleset_and_no_more():
    (pool := Pool()).succeed()
    pool.roleset("s2", "small")
    assert pool.found == ["ceiling"]


@pytest.mark.parametrize(("cordoned", "found"), [("a1", []), ("a2", ["futile"])])
def test_a_move_for_a_drain_needs_a_cordon(cordoned, found):
    (pool := Pool()).cordon(cordoned)
    pool.succeed(reason="Drain")
    assert pool.found == found


@pytest.mark.parametrize(
    ("priority", "found"), [("low", []), ("middle", ["priority"]), ("high", ["priority"])]
)
def test_only_a_lower_priority_is_preempted(priority, found):
    (pool := Pool(priority)).end("s0")
    assert (pool.found, pool.room.counts) == (found, {"preemptions": 1})


@pytest.mark.parametrize(("nominated", "harm"), [("", Pool.move), ("b", lambda pool: pool.end("s0"))])
def test_room_that_is_made_without_a_stored_nomination(nominated, harm):
    harm(pool := Pool(nominated=nominated))
    assert pool.found == ["futile"]


@pytest.mark.parametrize("harm", [Pool.move, lambda pool: pool.end("s0")], ids=["move", "preemption"])
@pytest.mark.parametrize(
    "excuse",
    [lambda pool: pool.start("l0", "a1"), lambda pool: pool.delete("large")],
    ids=["runs", "withdrawn"],
)
def test_room_is_futile_until_its_group_runs_or_is_withdrawn(harm, excuse):
    harm(pool := Pool())
    assert [each.endswith("for RoleSet l0, which does not run") for each in pool.room.futile()] == [True]
    excuse(pool)
    assert list(pool.room.futile()) == []


def test_a_replacement_that_is_let_into_the_nominated_domain_and_preempted_again():
    (pool := Pool()).end("s0")
    pool.roleset("s1", "small")
    pool.start("s1", "a1")
    pool.end("s1")
    assert pool.found == ["nomination"]


def test_a_group_that_is_moved_twice():
    (pool := Pool()).move()
    pool.succeed("s1", "s2")
    assert pool.found == ["end"]


def test_what_shows_that_it_has_not_ended():
    (pool := Pool()).succeed()
    pool.cordon("a1")
    pool.says("small", "Moving", "moving s0")
    left = (
        "l0 is still nominated",
        "beside its successor",
        "has 2 RoleSets",
        "still says",
        "cordoned node a1",
    )
    assert all(words in each for words, each in zip(left, unfinished(pool.cluster), strict=True))

    pool.start("s1", "b1")
    pool.end("s0")
    pool.says("small", "Moving", "")
    pool.says("l0", "Nominated", "")
    assert list(unfinished(pool.cluster)) == []


def test_only_its_services_shard_deletes_a_roleset():
    allowed = [shard for shard in range(3) if not trespass("default", "chat-roleset-x7k2p", shard, 3)]
    assert allowed == [slot_of("default", "chat") % 3]


def test_a_seed_fixes_the_rounds_and_the_seeds_kill_every_process_at_every_point():
    assert room_schedule(7, 2) == room_schedule(7, 2) != room_schedule(8, 2)
    assert Counter(each.kind for each in room_schedule(7, 2)) == dict.fromkeys(SCENARIOS, 2)
    struck = {(each.target, each.point) for each in room_schedule(1, 100)}
    assert struck == {(target, point) for target in TARGETS for point in SCENARIOS["move-and-preempt"][1]}


@pytest.mark.parametrize(
    ("counts", "lacking"),
    [({"moves": 1}, "no preemptions"), ({"abandoned": 1}, "no moves and no preemptions")],
)
def test_a_run_that_made_no_room_fails(monkeypatch, counts, lacking):
    async def idle_trial(seed, *_):
        return SeedResult(seed, room=[RoomResult("drain", Counter(counts), 1.0)])

    monkeypatch.setattr(command, "run_trial", idle_trial)
    with pytest.raises(StormrayError, match=f"there were {lacking}, "):
        command.chaos(seeds=1)


@pytest.mark.long
async def test_the_controller_survives_a_kill_between_a_move_and_a_preemption():
    wanted = ("move-and-preempt", "placement", "deleted", False)
    draining = (each for each in room_schedule(1, 500) if each.scenario.residents[-1].drain)
    this = next(e for e in draining if (e.kind, e.target, e.point, e.withdrawn) == wanted)
    result = await run_trial(1, [], ChaosTiming(lease=8, watch_timeout=8, timeout=240), print, [this])
    assert result.violations == [], "".join(text for name, text in result.evidence.items() if ".log" in name)
    assert room_made([result]) == {"moves": 1, "preemptions": 1}
    assert result.drains >= 2
