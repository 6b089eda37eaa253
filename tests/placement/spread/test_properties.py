"""Spread through a service's life, with the shards' steps in any order."""

from collections import Counter
from copy import deepcopy
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.api import keys
from reconciler.api.placement import Nesting, Spread
from tests.placement.builders import (
    GPU,
    HOST,
    RACK,
    ZONE,
    RoleSet,
    constraint,
    fleet,
    racks,
    spreading,
    zones,
)
from tests.placement.test_properties import MISHAPS, ORDERLY, REPEATABLE, fleets, histories, layouts, play
from tests.placement.world import World

chances = st.integers(0, 2**32).map(Random)
FEWER = settings(REPEATABLE, max_examples=25)


def skew(counts: Counter[str], domains: str = "abc") -> int:
    return max(counts[each] for each in domains) - min(counts[each] for each in domains)


def shuffled(chance: Random, items) -> list:
    return chance.sample(list(items), len(items))


def cluster(chance: Random) -> World:
    return World(zones(**{zone: [8] * chance.randint(2, 4) for zone in "abc"}))


def arrive(world: World, chance: Random, groups: list[RoleSet]) -> None:
    """Some shards ask and create at once, and others only hold their pins."""
    for each in shuffled(chance, groups):
        chance.choice([world.ask, world.act, world.run])(each)
    world.run(*groups)


def finish(world: World, chance: Random, pods: list[str]) -> None:
    """Some pods go at once, and others are still terminating at the next step."""
    for name in pods:
        chance.choice([world.remove, world.terminate])(name)


@pytest.mark.parametrize("kind", ["policy", "constraint"])
@FEWER
@given(chance=chances, surge=st.booleans(), size=st.integers(4, 8))
def test_a_service_of_whole_groups_is_even_after_every_step(kind, chance, surge, size):
    world, names = cluster(chance), (f"g{number}" for number in range(99))

    def add(count: int, cohort: str) -> None:
        made = [fleet("g")[0] if kind == "policy" else spreading("g", 1) for _ in range(count)]
        for each in made:
            each.name, each.cohort = next(names), cohort
        arrive(world, chance, made)

    def drop(count: int, cohort: str) -> None:
        alike = [name for name, each in world.groups.items() if each.cohort == cohort]
        for name in world.scale_in("chat", count, shuffled(chance, alike)):
            world.release(name)
            finish(world, chance, [pod.name for pod in world.members(name)])

    def check(count: int) -> None:
        assert world.groups_by(ZONE).total() == count
        assert skew(world.groups_by(ZONE)) <= 1

    for step, count, total in ((add, 9, 9), (drop, 6, 3), (add, size - 3, size)):
        step(count, "0")
        check(total)
    for old, new in ("01", "12"):
        for _ in range(size):
            for step, cohort in ((add, new), (drop, old))[:: 1 if surge else -1]:
                step(1, cohort)
            check(size)
        world.remove(*(name for name, pod in world.pods.items() if pod.terminating))


@pytest.mark.parametrize(("rolesets", "most", "fewest", "size"), [(1, 9, 3, 5), (3, 3, 1, 2), (3, 2, 1, 3)])
@FEWER
@given(chance=chances, surge=st.booleans())
def test_pods_under_one_constraint_are_even_after_every_step(rolesets, most, fewest, size, chance, surge):
    world, groups = cluster(chance), [spreading(f"g{number}", most) for number in range(rolesets)]

    def pods_of(group: RoleSet, revision: str) -> list[str]:
        alive = (pod for pod in world.members(group.name) if not pod.terminating)
        return shuffled(chance, [pod.name for pod in alive if pod.labels[keys.TEMPLATE_HASH] == revision])

    def check(each: int) -> None:
        assert world.pods_by(ZONE).total() == each * rolesets
        assert skew(world.pods_by(ZONE)) <= 1

    for group in groups:
        group.roles["w"].revision = "0"
    arrive(world, chance, groups)
    check(most)

    victims = []
    for group in shuffled(chance, groups):
        pods = pods_of(group, "0")
        victims += world.scale_in(group.name, most - fewest, pods)
        group.roles["w"].replicas = fewest
        group.roles["w"].numbers = [int(name[-1]) for name in pods if name not in victims]
        world.ask(group)
    finish(world, chance, victims)
    check(fewest)

    for group in groups:
        group.roles["w"].replicas = size
        group.roles["w"].numbers += range(most, most + size - fewest)
    arrive(world, chance, groups)
    check(size)

    for old, new in ("01", "12", "23"):
        for group in groups:
            group.roles["w"].revision, group.roles["w"].numbers = new, []
        for group in shuffled(chance, groups * size):
            numbers = group.roles["w"].numbers
            for adding in (surge, not surge):
                if adding:
                    numbers.append(len(numbers))
                    world.run(group)
                else:
                    finish(world, chance, world.scale_in(group.name, 1, pods_of(group, old)))
            if rolesets == 1:
                check(size)
        check(size)
        world.remove(*(name for name, pod in world.pods.items() if pod.terminating))


@settings(REPEATABLE, max_examples=60)
@given(
    st.fixed_dictionaries({zone: st.lists(st.integers(0, 6), min_size=1, max_size=2) for zone in "abc"}),
    st.lists(st.integers(1, 3), min_size=1, max_size=9),
    st.integers(1, 2),
    chances,
)
def test_a_hard_skew_is_never_exceeded_however_little_capacity_there_is(layout, sizes, max_skew, chance):
    by_pod, by_group = World(zones(**layout)), World(zones(**layout))
    for number, size in enumerate(sizes):
        arrive(by_pod, chance, [spreading(f"g{number}", size, constraint(maxSkew=max_skew))])
        assert skew(by_pod.pods_by(ZONE)) <= max_skew
        arrive(by_group, chance, fleet(str(number), Spread(ZONE, max_skew, True, tuple(layout)), pods=size))
        assert skew(by_group.groups_by(ZONE)) <= max_skew
        assert by_group.groups_by(ZONE).total() == sum(each.placed for each in by_group.decisions.values())


@settings(REPEATABLE, max_examples=30)
@given(layouts, fleets(pins=("Auto", "Domain")), histories(*ORDERLY, *MISHAPS), chances)
def test_with_every_rule_at_once_explaining_changes_nothing_and_no_capacity_leaks(
    layout, groups, history, chance
):
    for group in groups:
        named = chance.choice([(), ("r0", "r9")])
        spreads = [Spread(ZONE, 1, chance.random() < 0.5, named), Spread(HOST, 2, chance.random() < 0.5)]
        group.spread = tuple(chance.sample(spreads, chance.randint(0, 2)))
        selector = {"matchLabels": {keys.SERVICE_NAME: group.service}}
        for role in group.roles.values():
            role.nesting = chance.choice([None, Nesting(HOST, True), Nesting(HOST, False)])
            role.indexed = chance.random() < 0.5
            rules = [constraint(key, chance.random() < 0.5, labelSelector=selector) for key in (RACK, HOST)]
            role.spec = role.spec | {"topologySpreadConstraints": chance.sample(rules, chance.randint(0, 2))}
    asked, silent = World(racks(*layout)), World(racks(*layout))
    twins = deepcopy(groups)
    for step in history:
        play(asked, groups, layout, *step)
        play(silent, twins, layout, *step)
        asked.engine.explain(groups[step[1] % len(groups)].name, asked.now)
        assert asked.decisions == silent.decisions
    asked.remove(*asked.pods)
    for name in list(asked.groups):
        asked.release(name)
    assert asked.engine.stats().free_gpus == sum(dict(each.allocatable)[GPU] for each in asked.nodes.values())
