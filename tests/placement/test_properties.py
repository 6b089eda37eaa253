"""Random histories. `World.ask` checks on every call that the engine leaves its input alone."""

from collections import Counter
from copy import deepcopy

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from reconciler.api import keys
from tests.placement.builders import GPU, HOST, RACK, RoleSet, apart, racks, role, within
from tests.placement.world import TIMING, World

REPEATABLE = settings(derandomize=True, database=None, deadline=None, max_examples=150)

layouts = st.lists(st.lists(st.sampled_from([0, 2, 4, 8, 8]), min_size=1, max_size=3), min_size=1, max_size=4)
roles = st.builds(
    role,
    st.integers(1, 3),
    st.sampled_from([0, 1, 2, 4, 8]),
    st.sampled_from([1, 1, 2]),
    affinity=st.sampled_from([{}, {}, apart("a"), apart("b", required=True)]),
)
policies = st.builds(
    within,
    st.sampled_from([RACK, RACK, HOST]),
    st.sampled_from(["RoleSet", "RoleSet", "Role", "StormService"]),
    st.sampled_from([True, True, False]),
)


@st.composite
def fleets(draw, hold=None, pins=("Auto",)) -> list[RoleSet]:
    groups = []
    for service in range(draw(st.integers(1, 3))):
        template = draw(st.dictionaries(st.sampled_from("ab"), roles, min_size=1))
        held = draw(st.booleans()) if hold is None else hold
        terms = (draw(policies | st.none()), held, draw(st.sampled_from(pins)), f"s{service}")
        count = draw(st.integers(1, 3))
        groups += [RoleSet(f"s{service}g{n}", deepcopy(template), *terms, count) for n in range(count)]
    return groups


def histories(*kinds: str):
    return st.lists(st.tuples(st.sampled_from(kinds), st.integers(0, 63)), min_size=10, max_size=40)


ORDERLY = ("ask", "act", "act", "act", "bind", "ready", "terminate", "remove", "grow", "surge", "pause")
MISHAPS = ("taint", "lose-node", "return-node", "stranger", "reject", "restart", "release", "shrink", "mute")


def play(world: World, groups: list[RoleSet], layout: list[list[int]], kind: str, pick: int) -> None:
    group = groups[pick % len(groups)]
    chosen = list(group.roles.values())[pick // 8 % len(group.roles)]
    pod = list(world.pods)[pick % len(world.pods)] if world.pods else None
    every_node = racks(*layout)
    node = every_node[pick % len(every_node)]
    name = node["metadata"]["name"]
    match kind:
        case "ask":
            world.ask(group)
        case "act":
            world.act(*groups[pick % len(groups) :][: 1 + pick // 16])
        case "bind" | "ready":
            world.schedule(ready=kind == "ready")
        case "terminate" if pod and world.pods[pod].node:
            world.terminate(pod)
        case "remove" if pod:
            world.remove(pod)
        case "grow":
            chosen.replicas += 1
        case "shrink":
            chosen.replicas = max(0, chosen.replicas - 1)
        case "surge":
            chosen.surge = 1
        case "pause":
            world.now += pick
            world.engine.tick(world.now)
        case "taint" if name in world.nodes:
            world.taint(name)
        case "lose-node" if name in world.nodes:
            world.remove_node(name)
        case "return-node":
            world.put_node(node)
        case "stranger" if name in world.nodes and world.free(name):
            world.stranger(f"stranger-{pick}", name, world.free(name))
        case "reject":
            world.rejecting ^= {name}
        case "restart":
            world.restart()
        case "release" if group.name in world.groups:
            world.release(group.name)
        case "mute" if group.name in world.groups:
            world.engine.decide([replace(world.request(group), wanted=())], world.now)


def claims(world: World) -> list[tuple[dict[str, str], str, int]]:
    """The labels, node and GPUs of every pod that has a node, and of every pin that is valid now."""
    found = [
        (pod.labels, node, dict(pod.requests).get(GPU, 0))
        for pod in world.pods.values()
        if (node := pod.node or pod.planned_node)
    ]
    for group in world.groups.values():
        pins = world.decisions[group.name].pins
        found += [
            (pod.labels, pins[pod.name].node, dict(pod.shape.requests).get(GPU, 0))
            for pod in world.request(group).wanted
            if pod.name in pins
        ]
    return found


@REPEATABLE
@given(layouts, fleets(hold=True), histories(*ORDERLY))
def test_no_node_is_overcommitted_and_no_required_group_is_split(layout, groups, history):
    world = World(racks(*layout))
    for step in history:
        play(world, groups, layout, *step)
        if world.groups:
            world.ask(*world.groups.values())
        used, domains = Counter[str](), {}
        for labels, node, gpus in claims(world):
            used[node] += gpus
            group = world.groups[labels[keys.ROLESET_NAME]]
            if (policy := group.colocation) and policy.required:
                part = {"RoleSet": group.name, "Role": labels[keys.ROLE_NAME]}.get(policy.scope)
                domain = world.nodes[node].labels[policy.key]
                assert domains.setdefault((group.service, part), domain) == domain
        for node, gpus in used.items():
            assert gpus <= dict(world.nodes[node].allocatable)[GPU]


@REPEATABLE
@given(layouts, fleets(hold=True), histories(*ORDERLY))
def test_the_scheduler_can_bind_every_pin(layout, groups, history):
    world = World(racks(*layout))
    for step in history:
        play(world, groups, layout, *step)
    world.schedule()
    assert [pod.name for pod in world.pods.values() if pod.node != pod.planned_node] == []
    assert world.engine.stats().stale_pins_total == 0


@REPEATABLE
@given(layouts, fleets(pins=("Auto", "Auto", "Domain", "None")), histories(*ORDERLY, *MISHAPS))
def test_through_any_mishap_units_are_whole_and_no_capacity_leaks(layout, groups, history):
    world = World(racks(*layout))
    for step in history:
        play(world, groups, layout, *step)
        group = groups[step[1] % len(groups)]
        decision, units = world.ask(group), {}
        for pod in world.request(group).wanted:
            unit = pod.replica if group.has_been_ready or pod.surge else group.name
            assert units.setdefault(unit, pod.name in decision.pins) == (pod.name in decision.pins)
        serving = {pod.labels[keys.ROLE_NAME] for pod in world.members(group.name) if pod.ready}
        if group.has_been_ready or all(
            name in serving and each.size == 1 for name, each in group.roles.items()
        ):
            assert not any(world.pods[each.name].node for each in decision.stale)

    # Shards fall silent. A waiting group may be given capacity once more, which then expires too.
    for _ in range(2 * len(groups) + 10):
        world.now += TIMING.spare
        world.engine.tick(world.now)
    left, reservations = world.engine.stats().free_gpus, world.engine.stats().reservations
    assert reservations == 0
    # An unpinned pod keeps its assumed capacity until it is bound, which a fresh engine cannot know.
    if not any(group.pin == "None" for group in groups):
        world.restart()
        assert left == world.engine.stats().free_gpus


@settings(REPEATABLE, max_examples=60)
@given(layouts, fleets(), histories(*ORDERLY, *MISHAPS))
def test_releasing_every_group_frees_all_that_was_kept(layout, groups, history):
    world = World(racks(*layout))
    for step in history:
        play(world, groups, layout, *step)
    world.remove(*world.pods)
    for name in list(world.groups):
        world.release(name)
    capacity = sum(dict(node.allocatable)[GPU] for node in world.nodes.values())
    assert world.engine.stats().free_gpus == capacity


@settings(REPEATABLE, max_examples=60)
@given(layouts, fleets(), histories(*ORDERLY, *MISHAPS))
def test_once_mishaps_end_everything_settles(layout, groups, history):
    world = World(racks(*layout))
    for step in history:
        play(world, groups, layout, *step)
    world.rejecting.clear()
    world.run(*groups)
    for turn in range(30):
        if turn == 20:
            settled = dict(world.pods), dict(world.decisions)
        world.now += TIMING.spare
        world.remove(*(name for name, pod in world.pods.items() if pod.terminating))
        world.run(*groups)
    assert (world.pods, world.decisions) == settled
    assert not [pod.name for pod in world.pods.values() if pod.pin == "Node" and not pod.node]


@REPEATABLE
@given(layouts, fleets(), st.randoms(use_true_random=False))
def test_the_order_of_nodes_and_of_a_batch_does_not_matter(layout, groups, chance):
    nodes = racks(*layout)
    one, other = World(nodes), World(chance.sample(nodes, len(nodes)))
    one.ask(*groups)
    other.ask(*chance.sample(groups, len(groups)))
    assert one.decisions == other.decisions
