"""Partitioned rollouts."""

from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from reconciler.api.errors import InvalidSpec
from reconciler.api.models.statuses import Condition, StormServiceStatus
from reconciler.api.views import as_json
from reconciler.plan.stormservice.partition import with_shares
from reconciler.plan.stormservice.plan import plan_service
from reconciler.plan.stormservice.revisions import Revisions
from reconciler.plan.stormservice.snapshot import ObservedService
from reconciler.render.service import Revision
from tests.api.builders import RACK, SERVICE, encode, role, roleset_spec, service, service_spec
from tests.plan.builders import reported
from tests.plan.roleset.test_machine import SEEDED
from tests.plan.stormservice.test_plan import OLD, SCALED, V2, plan, rolesets
from tests.plan.stormservice.world import ServiceWorld

IN_PLACE = {"type": "InPlaceUpdate"}
CASES = {
    "stops-at-the-partition": ("oa ob nc", V2, {"partition": 2}, ""),
    "rolls-up-to-it": ("oa ob oc", V2, {"partition": 2, "maxUnavailable": 3}, "-oc"),
    "surges-up-to-it": ("oa ob oc", V2, {"partition": 2, "maxSurge": 3}, "+new@3"),
    "a-percentage-rounds-up": ("oa ob oc", V2, {"partition": "34%", "maxUnavailable": 3}, "-oc"),
    "beyond-the-replicas": ("oa ob oc", V2, {"partition": 9}, ""),
    "an-unready-one-goes-first": ("oa? ob oc", V2, {"partition": 2}, "-oa?"),
    "but-not-beyond-the-partition": ("oa? ob nc", V2, {"partition": 2}, ""),
    "a-lost-one-returns-as-it-was": ("oa nc", V2, {"partition": 2}, "+old@2"),
    "a-lost-canary-too": ("oa ob", V2, {"partition": 2}, "+new@2"),
    "a-larger-one-takes-none-back": ("oa nb nc", V2, {"partition": 2}, ""),
    "scale-in-keeps-the-split": ("na nb oc od", V2, {"partition": 2}, "-nb"),
    "in-place": ("oa ob oc", V2, IN_PLACE | {"partition": 2}, "~oc@2"),
    "in-place-scale-in": ("na nb oc od", V2, IN_PLACE | {"partition": 2}, "-nb"),
    "an-edit-that-keeps-pods-is-held-too": ("oa ob oc", SCALED, {"partition": 2}, "~oc@2"),
}


@pytest.mark.parametrize(("text", "spec", "strategy", "steps"), CASES.values(), ids=CASES)
def test_next_steps(text, spec, strategy, steps):
    assert plan(text, spec, updateStrategy=strategy) == steps


def steps_for(groups, spec=V2, **fields):
    given = service(spec, **fields)
    new = Revision("new", 2, given.template)
    revisions = with_shares(given, Revisions(new, OLD, {"old": OLD, "new": new}), groups, {}, 0)
    return plan_service(ObservedService(SERVICE, given, StormServiceStatus(), revisions, groups), {}, True)


def test_canaries_in_place_take_one_domain_after_another():
    def within(roleset, rack):
        return replace(roleset, status=encode(as_json(roleset.status) | {"placement": {RACK: [rack]}}))

    racks = dict(zip(["oa", "ob", "oc", "od", "oe", "nf"], "xxyyzz", strict=True))
    groups = [within(each, racks[each.name]) for each in rolesets(" ".join(racks))]
    spec = V2 | {"topologyPolicy": {"scope": "RoleSet", "key": RACK}}

    steps = steps_for(groups, spec, replicas=6, updateStrategy=IN_PLACE | {"partition": 3})

    assert sorted(racks[each.name] for each, _ in steps.retarget) == ["x", "y"]


def test_a_held_group_that_is_stranded_moves_at_its_own_revision():
    first, *others = rolesets("oa ob nc")
    stranded = reported(first, False, Condition(type="Stranded", status="True", reason="Moving"))

    steps = steps_for([stranded, *others], replicas=3, updateStrategy={"partition": 2})

    assert ([revision.name for revision, _ in steps.create], steps.succeeded, steps.delete) == (
        ["old"],
        "oa",
        (),
    )


@pytest.mark.parametrize("value", [-1, "half", "1.5%"])
def test_a_malformed_partition_is_refused_by_name(value):
    with pytest.raises(InvalidSpec, match=r"spec\.updateStrategy\.partition"):
        service(updateStrategy={"partition": value}).budget  # noqa: B018


@settings(SEEDED, max_examples=60)
@given(
    strategy=st.sampled_from([IN_PLACE, {"type": "RollingUpdate"}]),
    surge=st.integers(0, 2),
    percent=st.sampled_from([10, 50, 80]),
    sizes=st.lists(st.integers(0, 6), min_size=3, max_size=6),
    chance=st.randoms(use_true_random=False),
)
def test_the_split_survives_scaling_losses_and_a_second_canary(strategy, surge, percent, sizes, chance):
    def spec(image, replicas, **more):
        fields = strategy | {"maxSurge": surge, "maxUnavailable": 0} | more
        return service_spec(roleset_spec(role(image=image)), replicas=replicas, updateStrategy=fields)

    world = ServiceWorld(spec("engine:v1", sizes[0]))
    world.settle()
    for replicas in sizes:
        image = chance.choice(["engine:v2", "engine:v3"])
        world.apply(spec(image, replicas, partition=f"{percent}%"))
        world.settle()
        for lost in chance.sample(list(world.rolesets.true.values()), min(replicas, 1)):
            world.rolesets.happen(lost.name, replace(lost, terminating=True))
        world.settle()

        specs = (as_json(each.spec) for each in world.rolesets.true.values())
        images = Counter(each["roles"][0]["template"]["spec"]["containers"][0]["image"] for each in specs)
        kept = -(-replicas * percent // 100)
        assert images == +Counter({"engine:v1": kept, image: replicas - kept})
        assert world.status.holds("Ready")
        assert world.status.holds("Partitioned")
    world.apply(spec("engine:v2", sizes[0]))
    world.settle()
    world.assert_converged()


def canary_spec(image, kind="RollingUpdate", **strategy):
    fields = {"type": kind, "maxUnavailable": 1} | strategy
    return service_spec(roleset_spec(role(image=image)), replicas=4, updateStrategy=fields)


def images_in(world):
    live = (as_json(each.spec) for each in world.rolesets.true.values() if not each.terminating)
    return sorted(each["roles"][0]["template"]["spec"]["containers"][0]["image"][-2:] for each in live)


def rolled_until(images, **strategy):
    """A service on its way from v1 to v2, in which the last RoleSet to go is still terminating."""
    world = ServiceWorld(canary_spec("engine:v1"))
    world.settle()
    world.apply(canary_spec("engine:v2", **strategy))
    while images_in(world) != images.split():
        world.rolesets.deliver()
        world.reconcile()
        for view in list(world.rolesets.true.values()) if images_in(world) != images.split() else ():
            world.tick(view)
    return world


@pytest.mark.parametrize("kind", ["RollingUpdate", "InPlaceUpdate"])
@pytest.mark.parametrize(
    ("running", "image", "partition", "want"),
    [
        pytest.param("v2 v2 v2", "v3", 3, "v2 v2 v2 v3", id="the-last-of-v1-is-terminating"),
        pytest.param("v1 v2 v2", "v3", 3, "v1 v2 v2 v3", id="a-mix-stays-as-it-is"),
        pytest.param("v1 v1 v2 v2", "v3", 2, "v1 v1 v3 v3", id="the-first-revision-is-kept-first"),
        pytest.param("v1 v2 v2 v2", "v3", 4, "v1 v2 v2 v2", id="all-stay"),
        pytest.param("v2 v2 v2", "v1", 3, "v1 v2 v2 v2", id="back-to-where-it-started"),
        pytest.param("v2 v2 v2", "v2", 3, "v2 v2 v2 v2", id="set-ahead-of-the-next-edit"),
    ],
)
def test_a_partition_that_overtakes_a_rollout_keeps_what_runs(kind, running, image, partition, want):
    world = rolled_until(running)
    before = {name for name, each in world.rolesets.true.items() if not each.terminating}

    world.apply(canary_spec(f"engine:{image}", kind, partition=partition))
    world.settle()

    assert images_in(world) == want.split()
    assert world.status.holds("Ready")
    assert len(before & world.rolesets.true.keys()) >= partition
    for lost in list(world.rolesets.true.values()):
        world.rolesets.happen(lost.name, replace(lost, terminating=True))
        world.settle()
        assert images_in(world) == want.split()


def test_a_pause_that_overtakes_a_rollout_brings_no_removed_revision_back():
    world = rolled_until("v2 v2 v2")
    world.apply(canary_spec("engine:v3") | {"paused": True})
    world.settle()
    assert images_in(world) == ["v2"] * 4


def test_a_partition_that_an_earlier_release_recorded_is_kept():
    world = ServiceWorld(canary_spec("engine:v1"))
    world.settle()
    world.apply(canary_spec("engine:v2", partition=1))
    world.settle()
    world.status = world.status.model_copy(update={"partitioned_replicas": {}})
    held = next(each for each in world.rolesets.true.values() if b"engine:v1" in each.spec)

    world.rolesets.happen(held.name, None)
    world.settle()

    assert images_in(world) == ["v1", "v2", "v2", "v2"]


@pytest.mark.parametrize("kind", ["RollingUpdate", "InPlaceUpdate"])
def test_a_larger_partition_that_overtakes_a_partitioned_rollout_keeps_what_runs(kind):
    world = rolled_until("v1 v2 v2", partition=1)
    world.apply(canary_spec("engine:v3", kind, partition=3))
    world.settle()
    assert images_in(world) == ["v1", "v2", "v2", "v3"]


def test_a_paused_canary_gains_no_group_through_losses_or_scaling():
    world, paused = rolled_until("v1 v2 v2"), canary_spec("engine:v3", partition=3) | {"paused": True}
    world.apply(paused | {"paused": False})
    world.settle()
    world.apply(paused)

    world.rolesets.happen(
        next(n for n, each in world.rolesets.true.items() if b"engine:v2" in each.spec), None
    )
    world.settle()
    assert images_in(world) == ["v1", "v2", "v2", "v3"]

    for replicas in (0, 4):
        world.apply(paused | {"replicas": replicas})
        world.settle()
    assert images_in(world).count("v3") == 1


@pytest.mark.parametrize(("image", "want"), [("v3", "v1 v3 v3 v3"), ("v1", "v1 v1 v1 v1")])
def test_a_scale_out_from_zero_that_crashes_after_its_canaries_still_keeps_the_held_revision(image, want):
    world, strategy = ServiceWorld(canary_spec("engine:v1")), {"partition": 1, "maxUnavailable": 4}
    world.settle()
    world.apply(canary_spec("engine:v2", **strategy) | {"replicas": 0})
    world.settle()
    assert (world.status.holds("Partitioned"), world.status.partitioned_replicas) == (True, {})
    world.apply(canary_spec("engine:v2", **strategy))
    world.reconcile(crash_after=3, shuffle=SimpleNamespace(shuffle=list.reverse))
    assert images_in(world) == ["v2"] * 3

    world.apply(canary_spec(f"engine:{image}", **strategy))
    world.settle()

    assert images_in(world) == want.split()


def test_an_undo_with_a_scale_out_that_raises_the_partition_takes_the_canary_back():
    def spec(image, replicas):
        return canary_spec(image, "InPlaceUpdate", partition="50%") | {"replicas": replicas}

    world = ServiceWorld(spec("engine:v1", 2))
    world.settle()
    world.apply(spec("engine:v2", 2))
    world.settle()
    assert images_in(world) == ["v1", "v2"]

    world.apply(spec("engine:v1", 3))
    world.settle()

    assert images_in(world) == ["v1"] * 3
