"""A slow scheduler, a stalled watch, a pod that lingers and a right that is missing."""

import asyncio
import json
import time

import pytest

from load_tests.chaos.proxy import FaultProxy, hang, refuse
from reconciler.api import keys
from reconciler.kube.resources import PODS, ROLESETS
from reconciler.placement.engine import Timing
from stormray.sandbox import RACK, SimNode, Topology
from tests.repair.test_on_the_sandbox import LIMIT_RANGES
from tests.restarts.test_refusals import loaded, policy
from tests.support.command import paused
from tests.support.manifests import BY_RACK, role, service
from tests.support.space import annotation, condition, is_ready, name_of, uids
from tests.support.waiting import eventually

pytestmark = pytest.mark.long


def held(*roles, **fields):
    return service(*roles, topologyPolicy=BY_RACK, whenUnplaceable="Hold", **fields)


async def test_a_scheduler_that_binds_a_pod_a_second_costs_no_pin_across_a_restart(space, nodes, controller):
    await nodes(Topology(1, 20, 1).build())
    with paused(space.sandbox, "kube-scheduler"):
        async with controller(lease_seconds=12):
            await space.apply(held(role(replicas=2, gpus=2), replicas=40))
            pods = await space.until(PODS, lambda found: len(found) == 80)
        async with controller(lease_seconds=12):
            # The test stands in for the scheduler, in the opposite of a listing's order.
            for pod in reversed(pods):
                binding = {
                    "metadata": {"name": name_of(pod)},
                    "target": {"name": annotation(pod, keys.PLANNED_NODE)},
                }
                path = PODS.path(space.name, name_of(pod), "binding")
                await space.client.transport.request("POST", path, body=json.dumps(binding).encode())
                await asyncio.sleep(1)
            await space.settled()

    assert len(space.created) == 80


async def test_a_stalled_watch_does_not_let_gpus_be_promised_twice(space, nodes, controller):
    await nodes(Topology(1, 1, 2).build())
    async with controller(lease_seconds=12) as (placement, *_):
        informer, stalled = placement._server.informers[PODS], []
        informer._handle = stalled.append
        await space.run(held(role(replicas=2, gpus=8)))
        outlasted = time.monotonic() + 3 * Timing.lag
        await eventually(lambda: time.monotonic() > outlasted)

        await space.apply(held(role(replicas=2, gpus=8), name="second"))
        await space.says("Progressing", "has 0 free", "second")

        del informer._handle
        for event in stalled:
            informer._handle(event)
        await space.barrier()
    assert len(space.created) == 2


async def test_a_failed_pod_that_cannot_be_deleted_counts_once(space, fleet, controller):
    async with controller():
        first, second = await space.run(service(role(replicas=2, updateStrategy={"maxSurge": 1})))
        async with policy(space, "DELETE", f"oldObject.metadata.name != '{name_of(first)}'"):
            await loaded(space)
            await space.patch({"status": {"phase": "Failed"}}, name_of(first), PODS, subresource="status")
            await eventually(lambda: sum(each.verb == "delete" for each in space.writes()) > 7)

            await space.delete(name_of(second), PODS)

            await space.until(
                PODS, lambda pods: len(uids(filter(is_ready, pods)) - uids([first, second])) == 2, timeout=20
            )
        await space.until(PODS, lambda pods: len(pods) == 2)
    assert len(space.created) == 4


async def test_a_group_whose_pods_are_refused_does_not_say_that_it_is_placed(space, fleet, controller):
    async with controller(), policy(space, "CREATE"):
        await loaded(space)
        await space.apply(held(role(gpus=1)))

        await space.says("ReplicaFailure", "not today")
        (group,) = await space.until(
            ROLESETS, lambda found: condition(found[0], "Placed").get("status") == "False"
        )

    assert (
        condition(group, "Placed")["message"]
        == "backs off, because the API server refuses the pods of role decode"
    )


async def test_without_the_right_to_read_quotas_it_works_and_says_what_it_lacks(
    space, fleet, controller, caplog
):
    async with FaultProxy(space.sandbox) as proxy:
        proxy.inject(refuse(403), resource="resourcequotas", times=None)
        async with controller(access=proxy.access):
            await space.run(held(role(gpus=1)))

    (said,) = (record.getMessage() for record in caplog.records if "resourcequotas" in record.getMessage())
    assert said.startswith("may not list and watch resourcequotas, so a quota can leave groups partial")


async def test_a_dry_run_that_hangs_holds_a_group_up_only_briefly(space, fleet, controller):
    async with FaultProxy(space.sandbox) as proxy, controller(access=proxy.access):
        proxy.inject(hang, when=lambda each: "dryRun" in each.query, times=None)
        await space.apply(held(role(gpus=1)))

        await space.until(PODS, lambda pods: any(map(is_ready, pods)), timeout=30)


async def test_admission_is_read_from_a_pod_while_dry_runs_are_refused(space, nodes, controller):
    await nodes([SimNode("small", {RACK: "r1"}, {"cpu": 4})])
    defaults = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "3"}}]}
    await space.create(LIMIT_RANGES, {"metadata": {"name": "defaults"}, "spec": defaults})
    async with controller():
        await space.run(held(role()))

    async with policy(space, "CREATE"):
        await loaded(space)
        async with controller():
            await space.apply(held(role(replicas=2)))
            await space.says("Progressing", "needs 3 cpu in rack r1")
