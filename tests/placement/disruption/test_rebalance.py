"""Which group should move, and that following the advice comes to an end."""

from collections import Counter
from dataclasses import replace
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.api.placement import RebalanceRequest, Spread
from tests.placement.builders import RACK, ZONE, fleet, group, node, within, zones
from tests.placement.test_properties import REPEATABLE
from tests.placement.world import World


def skewed(counts, policy, gpus=16):
    """Each zone is one node, which got its groups before the next zone appeared."""
    world, names = World(), (f"g{number}" for number in count())
    for zone, groups in zip("abc", counts, strict=False):
        world.put_node(node(zone, gpus, zone, zone))
        only = Spread(ZONE, 99, True, (zone,))
        world.run(*fleet([next(names) for _ in range(groups)], only))
    world.run(*(replace(each, spread=(policy,)) for each in world.groups.values()))
    return world


def advice(world, most=1, move=None):
    before = world.engine.stats()
    owned = tuple(name for name, each in world.groups.items() if not each.standalone)
    moves = world.engine.survey(RebalanceRequest("chat", "ns", "chat", owned, move), world.now, most)
    assert world.engine.stats() == before, "a survey reserves nothing"
    return moves


def follow(world):
    """Makes moves as a shard would, until there is none. Returns them."""
    made = []
    while moves := advice(world):
        old, name = world.groups[moves[0].roleset], f"moved{len(made)}"
        world.run(replace(old, name=name, has_been_ready=False, succeeds=old.name))
        assert advice(world, move=(old.name, name)) == moves, "the successor went where it was rehearsed"
        world.delete(old.name)
        world.run(*world.groups.values())
        made += moves
        assert len(made) < 100, "rebalancing does not end"
    return made


@pytest.mark.parametrize("required", [True, False])
@pytest.mark.parametrize(
    ("counts", "max_skew", "moves", "after"),
    [
        ((3, 3, 0), 1, 2, [2, 2, 2]),
        ((7, 0, 0), 1, 4, [2, 2, 3]),
        ((3, 3, 0), 2, 1, [1, 2, 3]),
        ((2, 1, 1), 1, 0, [1, 1, 2]),
        ((3, 1, 1), 2, 0, [1, 1, 3]),
    ],
)
def test_skew_is_repaired_in_the_fewest_moves(counts, max_skew, moves, after, required):
    world = skewed(counts, Spread(ZONE, max_skew, required))

    listed = advice(world, most=9)

    assert list(listed) == follow(world)
    assert len(listed) == moves
    assert sorted(world.groups_by(ZONE).values()) == after


def test_nothing_moves_without_capacity_for_the_successor_in_an_emptier_zone():
    world = skewed((3, 2, 0), Spread(ZONE))
    world.stranger("full", "c", 16)

    assert advice(world) == ()


def test_a_successor_that_landed_beside_its_group_is_no_gain():
    world = skewed((3, 0), Spread(ZONE))
    (move,) = advice(world)
    world.stranger("late", "b", 16)

    world.run(replace(world.groups[move.roleset], name="next", has_been_ready=False, succeeds=move.roleset))

    assert advice(world, move=(move.roleset, "next")) == ()


@pytest.mark.parametrize("released", [False, True])
def test_a_group_that_the_service_has_deleted_does_not_count_while_its_pods_are_still_seen(released):
    """The service's shard can be ahead of placement's watch, and of the shard that had the group."""
    world = skewed((3, 1, 1), Spread(ZONE))
    (move,) = advice(world)
    del world.groups[move.roleset]
    if released:
        world.engine.release(move.roleset, world.now)

    assert advice(world) == ()


def test_a_successor_is_no_gain_over_a_group_that_the_service_has_deleted():
    world = skewed((3, 1), Spread(ZONE))
    (move,) = advice(world)
    world.run(replace(world.groups[move.roleset], name="next", has_been_ready=False, succeeds=move.roleset))
    assert advice(world, move=(move.roleset, "next")) == (move,)

    del world.groups[next(name for name in ("g0", "g1") if name != move.roleset)]

    assert advice(world, move=(move.roleset, "next")) == ()


def test_a_standalone_group_with_the_services_label_counts_as_it_does_for_a_successor():
    world = skewed((2, 1, 1), Spread(ZONE))

    world.run(replace(world.groups["g3"], standalone=True))

    assert advice(world) == ()


def test_a_successor_counts_although_only_the_move_names_it():
    world = skewed((2, 2), Spread(ZONE))
    request = RebalanceRequest("chat", "ns", "chat", ("g0", "g1", "g2"), ("g0", "g3"))

    assert world.engine.survey(request, world.now) == ()


def test_a_split_group_is_joined_in_its_own_zone():
    world = World(zones(a=[4, 4], b=[8]))
    policy = {"colocation": within(required=False), "spread": (Spread(ZONE, required=True),)}
    world.run(group("whole", 2, 4, **policy), group("split", 2, 4, **policy))
    assert advice(world) == ()
    for zone in "ab":
        world.put_node(node(f"new-{zone}", 8, f"new-{zone}", zone))

    (move,) = follow(world)

    assert (move.reason, move.target) == ("Split", {RACK: ["new-a"], ZONE: ["a"]})


def test_no_advice_is_given_until_every_group_has_asked():
    world = skewed((3, 0), Spread(ZONE))
    world.restart()
    world.ask(world.groups["g0"])

    assert advice(world) is None


sites = st.tuples(st.sampled_from("abc"), st.integers(0, 2), st.sampled_from([2, 4, 8, 16]))
policies = st.builds(Spread, st.sampled_from([ZONE, RACK]), st.integers(1, 2), st.booleans())


@settings(REPEATABLE, max_examples=120)
@given(
    early=st.lists(sites, min_size=1, max_size=5),
    late=st.lists(sites, min_size=1, max_size=6),
    spread=st.lists(policies, max_size=2, unique_by=lambda each: each.key).map(tuple),
    together=st.sampled_from([None, within(required=False), within()]),
    size=st.integers(2, 9),
    pods=st.integers(1, 3),
)
def test_rebalancing_always_ends_and_no_group_moves_back(early, late, spread, together, size, pods):
    def add(places, prefix):
        for number, (zone, rack, gpus) in enumerate(places):
            world.put_node(node(f"{prefix}{number}", gpus, f"{zone}{rack}", zone))

    def squares():
        whole = [each.domains for each in map(world.decisions.get, world.groups)]
        return [sum(n * n for n in Counter(each[p.key][0] for each in whole).values()) for p in spread]

    world = World()
    add(early, "early")
    world.run(*(group(f"g{number}", pods, 2, colocation=together, spread=spread) for number in range(size)))
    world.delete(*(name for name in list(world.groups) if not world.decisions[name].placed))
    add(late, "late")
    straddling = any(
        len(each.domains.get(p.key, ())) > 1 for each in world.decisions.values() for p in spread
    )
    before, groups = squares(), len(world.groups)

    moves = follow(world)

    assert len(world.groups) == groups
    assert all(world.decisions[name].placed for name in world.groups)
    assert straddling or all(new <= old for new, old in zip(squares(), before, strict=True))
    paths = [(each.origin, each.target) for each in moves]
    assert not [path for path in paths if path[0] != path[1] and path[::-1] in paths]
