"""When a dry run ends, and which pods it then says are at stake."""

import contextlib

import pytest

from load_tests.chaos.proxy import FaultProxy, refuse
from reconciler.api import keys
from reconciler.runtime.config import Config
from reconciler.runtime.placement.service import PlacementService
from reconciler.runtime.shard import dry_run_end
from reconciler.runtime.shard.shard import Shard
from tests.restarts.conftest import gauge
from tests.restarts.test_leases import running
from tests.support.aibrix import AIBrix
from tests.support.manifests import BY_RACK, role, service, three_forms
from tests.support.waiting import eventually

SURGE = {"maxSurge": 1, "maxUnavailable": 0}
IN_PLACE = {"type": "InPlaceUpdate"}
PATCHED = {"type": "InPlaceIfPossible"}


@pytest.fixture
def dry_run(sandbox, namespace):
    """`async with dry_run() as (shard, placement):`. Placement is left for the test to run."""

    @contextlib.asynccontextmanager
    async def run(access=sandbox.controller_access):
        config = Config(access, namespace, shards=1, dry_run=True, once=True)
        shard = Shard(config, 0, placement := PlacementService(config))
        async with running(shard.run()):
            yield shard, placement

    return run


def summary_of(shard):
    return getattr(shard.report(), "summary", None)


async def finished(shard, placement):
    async with running(placement.run()):
        return await eventually(lambda: summary_of(shard))


def change(id, expected, roles=lambda image: [role(replicas=2, image=image)], after=None, marks=(), **spec):
    """Two RoleSets of `roles`, whose image changes unless `after` has other arguments for `service`."""
    before = service(*roles("engine:1"), replicas=2, **spec)
    after = {"roles": roles("engine:2"), "replicas": 2} | spec | (after or {})
    return pytest.param(before, service(*after.pop("roles"), **after), expected, id=id, marks=marks)


def rolled(**fields):
    return lambda image: [role(replicas=2, image=image, **fields)]


LONG = pytest.mark.long


@pytest.mark.parametrize("frozen", [False, pytest.param(True, marks=LONG)], ids=["free", "frozen"])
@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        change("nothing-changes", (0, 0, 0), after={"roles": [role(replicas=2)]}),
        change("one-roleset-at-a-time", (2, 2, 0)),
        change("a-surging-service", (0, 4, 0), strategy=SURGE, marks=LONG),
        change(
            "surging-roles-in-turn",
            (0, 8, 0),
            lambda image: three_forms(1, image=image, updateStrategy=SURGE),
            strategy=IN_PLACE,
        ),
        change("podsets", (4, 4, 0), rolled(size=2), strategy=IN_PLACE, marks=LONG),
        change("in-place", (0, 0, 4), rolled(updateStrategy=PATCHED), strategy=IN_PLACE, marks=LONG),
        change(
            "in-place-falls-back",
            (0, 4, 0),
            rolled(updateStrategy=PATCHED | SURGE),
            strategy=IN_PLACE,
            marks=LONG,
        ),
        change("paused", (0, 0, 0), after={"paused": True}, marks=LONG),
        change("partitioned", (0, 2, 0), strategy=SURGE | {"partition": 1}, marks=LONG),
        change("a-role-grows", (0, 0, 0), after={"roles": [role(replicas=3)]}, marks=LONG),
        change("a-role-shrinks", (2, 0, 0), after={"roles": [role(replicas=1)]}, marks=LONG),
        change("scaled-in", (2, 0, 0), after={"roles": [role(replicas=2)], "replicas": 1}, marks=LONG),
    ],
)
async def test_it_counts_the_pods_that_would_go(space, fleet, dry_run, before, after, expected, frozen):
    await AIBrix(space).deploy(before, indexes=(0, 1))
    roles = before["spec"]["template"]["spec"]["roles"]
    await space.ready_pods(2 * sum(each["replicas"] * each.get("podGroupSize", 1) for each in roles))
    await space.apply(after)
    now, later, in_place = expected
    if frozen:
        await space.patch({"metadata": {"labels": {keys.FROZEN: "true"}}})
        now, later = 0, now + later

    async with dry_run() as parts:
        summary = await finished(*parts)

    assert (summary.pods_deleted, summary.pods_deleted_later) == (now, later)
    assert (summary.pods_updated_in_place, summary.incomplete) == (in_place, "")
    assert space.writes() == []


async def test_it_waits_for_placement_and_for_delayed_reconciles(space, fleet, dry_run):
    await space.apply(service(role(replicas=2, gpus=8), topologyPolicy=BY_RACK))

    async with dry_run() as (shard, placement):
        await eventually(lambda: gauge(shard, "stormray_awaiting_placement"))
        with pytest.raises(AssertionError):
            await eventually(lambda: summary_of(shard), timeout=2)
        summary = await finished(shard, placement)
        reconciles = gauge(shard, "stormray_reconciles_total")
        with pytest.raises(AssertionError):
            await eventually(lambda: gauge(shard, "stormray_reconciles_total") > reconciles, timeout=1)

    assert summary.writes["Pod"] == {"create": 2}
    assert summary.writes["RoleSet"]["status"] == 1


async def test_it_is_incomplete_if_placement_never_answers(dry_run, monkeypatch):
    monkeypatch.setattr(dry_run_end, "PATIENCE_SECONDS", 2)
    async with dry_run() as (shard, _):
        summary = await eventually(lambda: summary_of(shard))
    assert summary.incomplete == "it waited 2 s for placement to answer"


@LONG
async def test_it_is_incomplete_if_an_object_cannot_be_read(space, fleet, dry_run):
    await AIBrix(space).deploy(service())
    async with FaultProxy(space.sandbox) as proxy, dry_run(proxy.access) as parts:
        proxy.inject(refuse(403), "get", "pods", times=None)
        summary = await finished(*parts)
    assert summary.incomplete.startswith(f"every pass over RoleSet {space.name}/chat-roleset-")


@LONG
async def test_it_counts_a_rollout_that_no_reconcile_could_begin(space, fleet, dry_run):
    await AIBrix(space).deploy(service())
    await space.apply(service(role(image="engine:2")))
    async with FaultProxy(space.sandbox) as proxy, dry_run(proxy.access) as parts:
        proxy.inject(refuse(403), "get", "controllerrevisions", times=None)
        summary = await finished(*parts)
    assert (summary.pods_deleted, summary.pods_deleted_later) == (0, 1)
    assert "StormService" in summary.incomplete
