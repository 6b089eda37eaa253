"""Each filter gives one answer, whether it is asked to place a pod, to check a pin or to explain."""

from random import Random

import pytest

from reconciler.api import keys
from reconciler.placement.cluster.allocations import ASSUMED, BOUND, Allocation, AssumedPod
from reconciler.placement.cluster.arrays import EVERY
from reconciler.placement.cluster.cache import Transaction
from reconciler.placement.groups.backoff import Failures
from reconciler.placement.solver.filters import (
    FILTERS,
    ContestedDevices,
    NominatedNodes,
    PinnedPod,
    TopologyLabels,
    VacatedNodes,
    check_pin,
    fit_count,
)
from reconciler.placement.solver.pod_classes import pod_classes_of
from tests.placement.builders import HOST, RACK, RoleSet, apart, racks, role
from tests.placement.world import World
from tests.support.devices import claims, device, device_class, exactly, resource_slice, template

CHANNEL = "g" + keys.CHANNEL_SUFFIX
PORT = [{"name": "main", "ports": [{"containerPort": 80, "hostPort": 80}]}]


def some_fields(chance):
    options = {
        "affinity": apart(chance.choice("wx"), required=True, key=chance.choice([HOST, RACK])),
        "containers": PORT,
        "nodeSelector": {RACK: "r1"},
        "tolerations": [{"operator": "Exists"}],
        "resourceClaims": chance.choice([claims("nic"), claims(CHANNEL)]),
    }
    return {name: value for name, value in options.items() if chance.random() < 0.35}


def verdicts(seed):
    """For each node and filter: whether it would place a pod there, and its objection to a pin there."""
    chance, world = Random(seed), World(racks([8, 8], [8, 8], [8, 4]))
    world.put(device_class("nic", "true"), template("nic", exactly(1, of="nic")), template(CHANNEL))
    world.put(*(resource_slice(name, [device("nic")]) for name in world.nodes if chance.random() < 0.6))
    for number, name in enumerate(world.nodes):
        if chance.random() < 0.3:
            world.taint(name, chance.choice(["NoSchedule", "NoExecute", "PreferNoSchedule"]))
        if chance.random() < 0.5:
            labels = {keys.ROLE_NAME: chance.choice("wx")}
            labels |= {keys.COMPUTE_DOMAIN: "theirs"} if chance.random() < 0.5 else {}
            world.stranger(f"other-{number}", name, chance.choice([2, 4]), labels, **some_fields(chance))
    # It is too large to be given anything.
    world.ask(RoleSet("g", {"w": role(99, 6, **some_fields(chance)), "z": role(1, 9)}))
    state, avoided = world.engine.state, chance.choice(list(world.nodes))
    group, cache = state.groups["ns", "g"], state.cache
    group.failures = Failures(avoid={avoided: 1.0})
    [pods] = pod_classes_of(state, group, [group.pending["g-w-0"]], {}, {}, now=0)
    passes = {each: each.passes(cache, pods, EVERY) for each in FILTERS if each.applies(cache, pods)}
    fits = fit_count(cache, pods, EVERY)
    for name, row in cache.table.row.items():
        pod = AssumedPod("ns", pods.labels, pods.info.shape.requests, pods.extras, None)
        pinned = PinnedPod(
            Allocation(pod, name, ASSUMED), pods.info.devices.access, (BOUND, ASSUMED), name == avoided
        )
        with Transaction(cache) as transaction:
            transaction.apply(pinned.allocation, 1)
            assert bool(check_pin(cache, pinned)) == (fits[row] == 0)
            for each in FILTERS:
                yield (
                    each,
                    each not in passes or passes[each][row],
                    each.objection(cache, pinned, cache.table.at(row)),
                )


@pytest.mark.parametrize("rule", FILTERS, ids=lambda each: type(each).__name__)
def test_a_filter_objects_to_a_pin_exactly_where_it_would_not_place_the_pod(rule):
    found = [(passes, why) for seed in range(25) for each, passes, why in verdicts(seed) if each is rule]

    assert all(passes == (not why) for passes, why in found)
    # Labels for spread and nesting, nominations, moves and contested devices are a matter for placing alone.
    assert any(why for _, why in found) != isinstance(
        rule, TopologyLabels | NominatedNodes | VacatedNodes | ContestedDevices
    )
