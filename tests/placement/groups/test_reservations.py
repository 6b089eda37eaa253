"""A request is a whole desired state, and the capacity reserved for it expires."""

import pytest
from msgspec.structs import replace

from reconciler.placement.cycle import scheduler
from tests.placement.builders import RACK, REQUIRED, RoleSet, group, racks, role
from tests.placement.world import TIMING, World, nodes_of


def test_asking_again_changes_nothing():
    world = World(racks([8, 8], [8, 8]))
    first = world.ask(asked := group("g", 3, 4))
    stats = world.engine.stats()
    assert (stats.reservations, stats.free_gpus) == (3, 20)
    assert world.ask(asked) == world.ask(asked, asked) == first
    assert world.engine.stats() == stats


def test_a_pod_takes_over_its_reservation():
    world = World(racks([8]))
    world.act(group("g", 1, 4))
    assert (world.engine.stats().reservations, world.engine.stats().free_gpus) == (0, 4)
    world.schedule()
    assert world.engine.stats().free_gpus == 4


def test_scaling_in_frees_a_reservation_at_once():
    world = World(racks([8, 8]))
    world.ask(group("g", 2, 8))
    assert list(world.ask(group("g", 1, 8)).pins) == ["g-w-0"]
    assert world.engine.stats().free_gpus == 8


def test_a_pod_wanted_under_a_new_name_gets_the_capacity_of_the_old():
    world = World(racks([8]))
    world.ask(asked := group("g", 1, 8))
    asked.roles["w"].revision = "b"
    assert list(world.ask(asked).pins) == ["g-wb-0"]
    assert world.engine.stats().reservations == 1


def test_capacity_is_not_given_away_when_the_shard_sees_the_pod_first():
    world = World(racks([8]))
    pin = world.ask(asked := group("g", 1, 8)).pins["g-w-0"]
    request = world.request(asked)
    decision = world.engine.decide([replace(request, wanted=())], 0)["g"]
    assert (decision.pins, decision.domains) == ({}, {RACK: ["r0"]})
    assert not world.ask(group("rival", 1, 8)).pins
    world.create(asked, request.wanted[0], pin)
    assert (world.engine.stats().reservations, world.engine.stats().free_gpus) == (0, 0)


def test_a_pod_that_is_no_longer_wanted_and_never_appears_frees_its_capacity():
    world = World(racks([8]))
    world.ask(asked := group("g", 1, 8))
    world.engine.decide([replace(world.request(asked), wanted=())], 0)
    world.ask(group("rival", 1, 8))
    assert "rival" in world.engine.tick(TIMING.lag)
    assert nodes_of(world.ask(world.groups["rival"])) == ["r0n0"]


def test_a_reservation_expires_unless_it_is_renewed():
    world = World(racks([8]))
    world.ask(asked := group("g", 1, 8))
    world.now = TIMING.reservation - 1
    world.ask(asked)
    assert world.engine.tick(TIMING.reservation + 1) == set()
    assert world.engine.stats().free_gpus == 0
    assert world.engine.tick(2 * TIMING.reservation) == {"g"}
    assert world.engine.stats().free_gpus == 8


def test_release_frees_reservations_and_not_the_capacity_of_pods():
    world = World(racks([8, 8]))
    world.run(asked := group("g", 1, 8))
    asked.roles["w"].replicas = 2
    world.ask(asked)
    world.release("g")
    assert world.engine.stats().free_gpus == 8


def test_a_namesake_supersedes_the_group():
    world = World(racks([8]))
    old = world.request(group("g", 1, 8))
    world.engine.decide([old], 0)
    assert nodes_of(world.engine.decide([replace(old, uid="new")], 0)["new"]) == ["r0n0"]
    world.engine.release("g", 0)
    assert world.engine.stats().reservations == 1


def test_capacity_is_found_for_the_pods_that_a_new_group_will_want_later():
    world = World(racks([8], [8, 8]))
    request = world.request(asked := group("g", 2, 8))
    first = world.engine.decide([replace(request, wanted=request.wanted[:1])], 0)["g"]
    assert nodes_of(first) == ["r1n0"]
    assert not world.ask(group("rival", 2, 8)).pins
    assert nodes_of(world.ask(asked)) == ["r1n0", "r1n1"]


def test_after_a_restart_a_partly_created_group_goes_first_even_if_it_asks_last():
    world = World(racks([8, 8], [4]))
    decision = world.ask(begun := group("begun", 2, 8))
    world.create(begun, world.request(begun).wanted[0], decision.pins["begun-w-0"])
    world.restart()
    assert not world.ask(group("new", 1, 8), group("small", 1, 4)).pins
    world.run(begun)
    assert [world.hosts(name) for name in ("begun", "new", "small")] == [["r0n0", "r0n1"], [], ["r1n0"]]


def test_after_a_restart_new_groups_do_not_wait_for_ever_for_an_old_one():
    world = World(racks([8, 8]))
    world.run(group("silent", 1, 8))
    world.restart()
    world.run(group("new", 1, 8))
    world.wait(TIMING.recovery)
    assert world.hosts("new") == ["r0n1"]


def test_an_idle_tick_looks_at_no_group(monkeypatch):
    world = World(racks([8, 8]))
    world.run(*(group(f"g{number}", 1, 4) for number in range(8)))
    served = []
    monkeypatch.setattr(scheduler, "validate_pins", lambda state, group, now: served.append(group))
    world.put_node(racks([8])[0])
    assert (world.engine.tick(1), served) == (set(), [])
    world.remove("g0-w-0")
    world.engine.tick(1)
    assert served


def test_capacity_for_a_waiting_role_outlasts_every_deadline_and_delays_no_other_pod():
    world = World(racks([8]))
    ordered = RoleSet("ordered", {"router": role(1, 0), "w": role(1, 8)}, waiting=("w",))
    world.run(ordered, ready=False)
    world.run(group("rival", 1, 8, service="other"))

    world.wait(2 * TIMING.spare, ready=False)

    assert (world.decisions["rival"].reason, world.engine.promised) == ("Held", 0)
    assert [name for _, name, _ in world.created] == ["ordered-router-0"]
    ordered.waiting = ()
    world.run(ordered)
    assert world.hosts("ordered") == ["r0n0", "r0n0"]


def test_a_role_that_shrinks_to_nothing_gives_up_the_reservation_of_its_surge_pod():
    world = World(racks([8]))
    rolling = group("g", 1, 2, has_been_ready=True)
    world.run(rolling)
    rolling.roles["w"].surge = 1
    assert list(world.ask(rolling).pins) == ["g-w-1"]
    world.terminate("g-w-0")

    rolling.roles["w"].replicas = rolling.roles["w"].surge = 0

    assert world.ask(rolling).pins == {}
    assert (world.engine.stats().reservations, world.engine.stats().free_gpus) == (0, 6)


@pytest.mark.parametrize("asks_again", [True, False])
def test_no_clock_ends_a_reservation_while_the_watch_lags(asks_again):
    world = World(racks([8]))
    world.ask(asked := group("g", 1, 8))
    world.engine.observe_progress(reached=10, expected=11, now=0)
    if asks_again:
        world.engine.decide([replace(world.request(asked), wanted=())], 0)
    del world.groups["g"]
    world.run(group("rival", 1, 8))

    world.wait(2 * TIMING.reservation)
    assert (world.decisions["rival"].reason, world.created) == ("Held", [])

    # The watch passes the shard's version without the pod, so its create had failed.
    world.engine.observe_progress(reached=11, expected=0, now=world.now)
    world.wait(1)
    assert world.hosts("rival") == ["r0n0"]


def test_a_foreign_pod_that_only_names_a_node_holds_nothing():
    world = World(racks([8]))
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["r0n0"]}]}
    world.stranger("hopeless", "", 9, affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}})

    assert nodes_of(world.ask(group("g", 1, 8))) == ["r0n0"]


def test_a_gated_pod_holds_nothing():
    world = World(racks([8]))
    world.run(RoleSet("gated", {"w": role(1, 8, schedulingGates=[{"name": "queue"}])}))

    world.run(group("g", 1, 8))

    assert (world.hosts("gated"), world.hosts("g")) == ([""], ["r0n0"])


def test_capacity_for_a_role_whose_turn_never_comes_is_given_up():
    world = World(racks([8]))
    ordered = RoleSet("ordered", {"router": role(1, 0), "w": role(1, 8)}, waiting=("w",))
    world.run(ordered, ready=False)
    world.run(group("rival", 1, 8, service="other"), ready=False)

    world.wait(TIMING.start_order + 2, ready=False)
    world.run(ordered, ready=False)

    assert (world.hosts("ordered"), world.hosts("rival")) == (["r0n0"], ["r0n0"])
