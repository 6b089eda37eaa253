"""Groups whose RoleScaler asks for more than their domains hold, on the virtual clock."""

import pytest

from stormray.simulate.virtual import facts
from tests.simulate.room.fleet import MODES, Fleet


def scale(fleet, count):
    [scaler] = fleet.api.list("RoleScaler")
    fleet.api.update(scaler, spec={"replicas": count})
    fleet.settle()


def outgrown(mode="Hold", **strategy):
    """Two groups of two pods fill their racks, and each is asked for three."""
    fleet = Fleet(r0=2, r1=2)
    options = {"decode": {"scaler": True}}
    fleet.serve(
        "chat", pods=2, groups=2, spec={"updateStrategy": strategy}, roleOptions=options, whenUnplaceable=mode
    )
    fleet.settle()
    scale(fleet, 6)
    fleet.start_watching()
    return fleet


def images(fleet):
    ready = (pod for pod in fleet.api.list("Pod") if facts.is_ready(pod))
    return sorted(pod["spec"]["containers"][0]["image"] for pod in ready)


@MODES
@pytest.mark.parametrize(
    "strategy",
    [
        {"maxUnavailable": 1},
        {"maxUnavailable": 2},
        {"maxSurge": 1, "maxUnavailable": 1},
        {"maxUnavailable": 1, "partition": 1},
    ],
)
def test_a_rollout_takes_none_down_until_the_count_falls(mode, strategy):
    fleet = outgrown(mode, **strategy)

    fleet.set_image("chat", "engine:2")
    fleet.settle()

    assert (fleet.deleted, len(fleet.nodes_of("chat"))) == ([], 4)
    assert "lower its RoleScaler's count" in fleet.says("chat", "Progressing")
    scale(fleet, 4)
    assert images(fleet).count("engine:2") == 4 - 2 * strategy.get("partition", 0)


@MODES
def test_a_surge_replaces_them_where_there_is_room(mode):
    fleet = outgrown(mode, maxSurge=1, maxUnavailable=1)
    fleet.add(r2=3, r3=3)

    fleet.set_image("chat", "engine:2")
    fleet.settle()

    assert images(fleet) == ["engine:2"] * 6


def test_a_scale_in_during_the_rollout_still_takes_one():
    fleet = outgrown(maxUnavailable=1)
    fleet.set_image("chat", "engine:2")

    fleet.edit("chat", replicas=1)
    fleet.settle()

    assert (fleet.deleted, images(fleet)) == (["chat"], ["engine:1"] * 2)


@MODES
def test_a_lost_pod_is_replaced(mode):
    fleet = outgrown(mode)

    fleet.api.delete(next(pod for pod in fleet.api.list("Pod") if facts.is_ready(pod)))
    fleet.settle()

    assert len(fleet.nodes_of("chat")) == 4
