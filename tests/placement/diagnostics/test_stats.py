"""GPUs by zone and pool, and skew, on the engine without a cluster."""

import logging

import pytest

from reconciler.api.outage import Outage
from reconciler.api.placement import Spread
from reconciler.runtime.placement import metrics
from reconciler.runtime.placement.metrics import PlacementInstruments, PlacementMetrics
from tests.monitoring.tools import values
from tests.placement.builders import GPU, ZONE, constraint, fleet, group, node, spreading, zones
from tests.placement.world import World


@pytest.fixture(autouse=True)
def whole_rounds(monkeypatch):
    monkeypatch.setattr(metrics, "SLICE_SECONDS", 60)


def figures(world):
    return PlacementMetrics(world.engine, PlacementInstruments()).families(Outage())


def spread(families):
    """The rules, those violated, and the largest skew."""
    return tuple(values(families, f"spread_{name}", "of mode") for name in ("rules", "violations", "skew"))


def test_gpus_are_free_fragmented_or_unavailable_by_zone():
    bare = node("bare", 2)
    del bare["metadata"]["labels"][ZONE]
    cordoned = node("b2", zone="b") | {"spec": {"unschedulable": True}}
    world = World([*zones(a=[8, 8, 8], b=[8, 4]), bare, cordoned, node("gone", zone="c")])
    world.remove_node("gone")
    world.taint("b1")  # Most GPU nodes have a taint of their own.
    for name, gpus in (("a0", 3), ("a1", 8), ("b2", 1)):
        world.stranger(f"on-{name}", name, gpus)
    world.stranger("no-gpu", "b0", 0)

    found = figures(world)

    assert values(found, "placement_zone_gpus", "zone") == {"a": 24, "b": 20, "(none)": 2}
    assert values(found, "placement_zone_free_gpus", "zone") == {"a": 13, "b": 12, "(none)": 2}
    assert values(found, "placement_zone_fragmented_gpus", "zone") == {"a": 5}
    assert values(found, "placement_zone_unavailable_gpus", "zone") == {"b": 7}


def test_a_pool_is_a_resource_and_the_value_of_a_label():
    mixed = node("mixed", 4, labels={"product": "h200"})
    mixed["status"]["allocatable"]["amd.com/gpu"] = "2"
    cordoned = node("cordoned", labels={"product": "a100"}) | {"spec": {"unschedulable": True}}
    world = World([node("h", labels={"product": "h200"}), mixed, cordoned, node("bare", 1), node("cpu", 0)])
    world.stranger("small", "mixed", 1)

    def pools(label, name):
        found = PlacementMetrics(world.engine, PlacementInstruments(), label).families(Outage())
        return values(found, f"placement_pool_{name}", "resource pool")

    h200, a100, bare, amd = f"{GPU} h200", f"{GPU} a100", f"{GPU} (none)", "amd.com/gpu h200"
    assert pools("product", "gpus") == {h200: 12, a100: 8, bare: 1, amd: 2}
    assert pools("product", "free_gpus") == {h200: 11, bare: 1, amd: 2}
    assert pools("product", "fragmented_gpus") == {h200: 3}
    assert pools("product", "unavailable_gpus") == {a100: 8}
    assert pools("", "free_gpus") == {bare: 12, "amd.com/gpu (none)": 2}


def test_assumed_gpus_are_not_free():
    world = World(zones(a=[8]))
    world.ask(group("x", 2, 3))
    found = figures(world)
    assert [values(found, f"placement_{name}") for name in ("reservations", "zone_free_gpus")] == [2, 2]


def test_stale_pins_are_counted_across_terms():
    world, work = World(zones(a=[8, 8])), PlacementInstruments()
    world.act(group("x", 1, 8, colocation=None))
    world.stranger("thief", world.created[0][2].node, 8)
    world.wait(5)
    PlacementMetrics(world.engine, work).close()
    world.restart()
    assert values(PlacementMetrics(world.engine, work).families(Outage()), "placement_stale_pins_total") == 1


def test_groups_are_skewed_once_an_empty_zone_appears_and_the_log_names_them_once(caplog):
    caplog.set_level(logging.INFO)
    world, kind = World(zones(a=[8], b=[8])), "groups Required"
    world.run(*fleet("vwxyz"))
    assert spread(figures(world)) == ({kind: 1}, {}, {kind: 1})

    world.put_node(node("c0", zone="c"))
    measured = PlacementMetrics(world.engine, PlacementInstruments())
    for _ in range(2):
        assert spread(measured.families(Outage())) == ({kind: 1}, {kind: 1}, {kind: 3})
    assert [(each.subject, each.getMessage()) for each in caplog.records] == [
        (("StormService", "ns", "chat"), f"beyond maxSkew 1: its groups have a skew of 3 by {ZONE}")
    ]

    world.taint("c0")
    assert spread(measured.families(Outage())) == ({kind: 1}, {}, {kind: 1})
    world.delete(*"vwxyz")
    assert spread(measured.families(Outage())) == ({}, {}, {})


def test_a_named_zone_without_nodes_counts_as_empty():
    world, kind = World(zones(a=[8])), "groups Preferred"
    world.run(*fleet("xy", Spread(ZONE, 1, False, ("a", "b"))))
    assert spread(figures(world)) == ({kind: 1}, {kind: 1}, {kind: 2})


@pytest.mark.parametrize(("hard", "kind"), [(True, "pods Required"), (False, "pods Preferred")])
def test_a_constraint_counts_the_pods_of_every_group_and_is_one_rule(hard, kind):
    world = World(zones(a=[8], b=[8]))
    world.run(*(spreading(name, 4, constraint(hard=hard)) for name in "xy"))
    assert spread(figures(world)) == ({kind: 1}, {}, {})

    for pod in [pod for pod in world.pods.values() if pod.node == "b0"][:3]:
        world.terminate(pod.name)
    assert spread(figures(world)) == ({kind: 1}, {kind: 1}, {kind: 3})


def test_a_long_round_is_taken_in_slices_while_services_go(monkeypatch):
    monkeypatch.setattr(metrics, "SLICE_SECONDS", 0)
    world = World(zones(a=[8], b=[8]))
    world.run(*(each for name in "wxyz" for each in fleet(name, service=name)))
    measured = PlacementMetrics(world.engine, PlacementInstruments())

    counts = [values(measured.families(Outage()), "spread_rules")]
    world.delete("z")
    counts += [values(measured.families(Outage()), "spread_rules") for _ in range(4)]

    assert counts == [0, 0, 0, 0, 3]
