"""Groups end whole, whatever went wrong. Each scenario must end alike on the sandbox and in the simulator."""

import pytest

from stormray.sandbox import GPU, RACK, SimNode
from tests.repair.stages import InSimulator, OnSandbox
from tests.support.manifests import BY_RACK, pod_template, role, service

MODES = pytest.mark.parametrize("mode", ["Delegate", "Hold"])
ENGINES = role(replicas=2, gpus=8)


@pytest.fixture(params=["sandbox", "simulator"])
def stage(request, space, nodes):
    return OnSandbox(space, nodes) if request.param == "sandbox" else InSimulator()


def rack(name, count=2, **fields):
    return [SimNode(f"{name}-n{number}", {RACK: name}, {GPU: 8}, **fields) for number in range(1, count + 1)]


def racked(*roles, mode="Delegate", **fields):
    return service(*roles, topologyPolicy=BY_RACK, whenUnplaceable=mode, **fields)


@MODES
async def test_a_group_that_loses_a_node_to_any_taint_moves_once_it_can(stage, mode):
    await stage.add(rack("r1"))
    await stage.apply(racked(ENGINES, mode=mode))
    await stage.comes_to((2, 2, "r1"))

    await stage.taint("r1-n2", "example.com/gpu-unhealthy", "NoExecute")
    await stage.evict_from("r1-n2")
    half = (1, 2 if mode == "Delegate" else 1, "r1")
    await stage.comes_to(half, saying=("Stranded", f"cannot move, because a successor needs 16 {GPU}"))

    await stage.add(rack("r2"))
    await stage.comes_to((2, 2, "r2"))


async def test_a_group_whose_member_is_preempted_moves(stage):
    await stage.add(rack("r1"))
    await stage.apply(racked(ENGINES))
    await stage.comes_to((2, 2, "r1"))
    await stage.add(rack("r2"))

    await stage.occupy("urgent", "r1-n2")
    await stage.evict_from("r1-n2")

    await stage.comes_to((2, 2, "r2"))


async def test_a_drained_group_ends_in_the_empty_rack_and_not_on_a_single_node(stage):
    await stage.add(rack("r1"))
    await stage.apply(racked(ENGINES))
    await stage.comes_to((2, 2, "r1"))
    await stage.add(rack("r2", 1) + rack("r3"))

    for node in ("r1-n1", "r1-n2"):
        await stage.taint(node, "node.example.com/draining")
    await stage.evict_from("r1-n1", "r1-n2")

    await stage.comes_to((2, 2, "r3"))


async def test_a_router_that_has_started_does_not_tie_its_group_to_a_full_rack(stage):
    await stage.add(rack("r1"))
    for number in (1, 2):
        await stage.occupy(f"other-{number}", f"r1-n{number}")
    await stage.apply(racked(role("router"), ENGINES))
    await stage.comes_to((1, 3, "r1"), saying=("Placed", "held by pod other-1, pod other-2"))

    await stage.add(rack("r2"))

    await stage.comes_to((3, 3, "r2"))


async def test_a_partial_group_gives_back_what_lets_another_run(stage):
    await stage.add(rack("r1"))
    await stage.apply(racked(role("prefill", 2, gpus=8), role(gpus=16), name="hopeless"))
    await stage.comes_to((2, 3, "r1"))

    await stage.apply(racked(ENGINES, mode="Hold"))

    await stage.comes_to((2, 2, "r1"), (0, 3))


@MODES
async def test_groups_are_planned_with_the_toleration_that_admission_adds(stage, mode):
    taints = [{"key": GPU, "effect": "NoSchedule"}]
    await stage.add([node for number in range(1, 4) for node in rack(f"r{number}", taints=taints)])

    await stage.apply(racked(role("prefill", gpus=2), role(gpus=6), mode=mode, replicas=6))

    await stage.comes_to(*[(2, 2, f"r{number}") for number in (1, 1, 2, 2, 3, 3)])
    assert all(each.startswith("Planned") for each in await stage.conditions("Placed"))


@MODES
async def test_a_quota_is_given_out_in_whole_groups(stage, mode):
    await stage.add(rack("r1", 8))
    await stage.set_quota(32)

    await stage.apply(racked(role(replicas=4, gpus=4), mode=mode, replicas=4))
    quota = f"Held: needs 16 requests.{GPU} of ResourceQuota gpus, which has 0 of 32 left"
    await stage.comes_to((4, 4, "r1"), (4, 4, "r1"), (0, 0), (0, 0), saying=("Placed", quota))

    await stage.set_quota(56)
    await stage.comes_to(*[(4, 4, "r1")] * 3, (0, 0))


async def test_a_role_that_waits_its_turn_reserves_nothing_beyond_its_quota(stage):
    await stage.add(rack("r1"))
    await stage.set_quota(8)
    ordered = racked(
        role("router"), ENGINES, roleOptions={"decode": {"startsAfter": ["router"]}}, name="ordered"
    )
    await stage.apply(ordered)
    await stage.comes_to((0, 0), saying=("Placed", "ResourceQuota gpus"))

    await stage.apply(racked(role(gpus=8), mode="Hold"))

    await stage.comes_to((1, 1, "r1"), (0, 0))


@pytest.mark.parametrize("labels", [{}, {RACK: "cpu-rack"}], ids=["unlabelled", "in-another-rack"])
async def test_a_router_on_cpu_nodes_runs_once_it_need_not_be_colocated(stage, labels):
    pool = {"pool": "cpu"}
    await stage.add([*rack("r1"), SimNode("cpu", pool | labels)])
    roles = role("router", template=pod_template(nodeSelector=pool)), ENGINES
    if not labels:
        await stage.apply(racked(*roles))
        await stage.comes_to((0, 0), saying=("Placed", "selects (pool=cpu) lack the label"))
        assert "set colocate: false in roleOptions.router" in (await stage.conditions("Placed"))[0]

    await stage.apply(
        racked(*roles, roleOptions={"router": {"colocate": False}, "decode": {"startsAfter": ["router"]}})
    )

    await stage.comes_to((3, 3, *labels.values(), "r1"))


async def test_a_group_that_only_wants_to_grow_stays_where_it_is(stage):
    await stage.add(rack("r1"))
    await stage.apply(racked(ENGINES))
    await stage.comes_to((2, 2, "r1"))
    await stage.add(rack("r2", 3))

    await stage.apply(racked(role(replicas=3, gpus=8)))

    await stage.comes_to((2, 3, "r1"), saying=("Stranded", "CannotGrow: it serves, and cannot grow: needs 8"))


async def test_a_partial_group_gives_back_the_quota_with_which_another_can_run(stage):
    await stage.add(rack("r1", 3, taints=[{"key": GPU, "effect": "NoSchedule"}]))
    await stage.set_quota(24)
    await stage.apply(racked(role("prefill", gpus=8), role(gpus=16), name="hopeless"))
    await stage.comes_to((1, 2, "r1"))

    await stage.apply(racked(role(replicas=4, gpus=4), mode="Hold"))

    await stage.comes_to((4, 4, "r1"), (0, 0))


async def test_a_successor_gets_the_quota_of_its_predecessors_pending_pod(stage):
    await stage.add(rack("r1"))
    await stage.set_quota(24)
    await stage.apply(racked(ENGINES))
    await stage.comes_to((2, 2, "r1"))
    await stage.add(rack("r2"))

    await stage.taint("r1-n2", "example.com/gpu-unhealthy")
    await stage.evict_from("r1-n2")

    await stage.comes_to((2, 2, "r2"))


async def test_pending_pods_give_back_the_quota_with_which_another_group_can_run(stage):
    await stage.add(rack("r1"))
    await stage.set_quota(16)
    await stage.apply(racked(role(gpus=16), name="hopeless"))
    await stage.comes_to((0, 1))

    await stage.apply(racked(ENGINES, mode="Hold"))

    await stage.comes_to((2, 2, "r1"), (0, 0))
