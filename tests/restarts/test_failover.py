"""Two real jobs, and what happens when parts of the first die."""

import os
import signal

import psutil
import pytest

from reconciler.kube.resources import LEASES
from tests.support.command import Controller, alive
from tests.support.manifests import BY_RACK, service, three_forms
from tests.support.space import uids
from tests.support.waiting import eventually


@pytest.mark.long
async def test_a_wedged_shard_is_replaced_and_a_standby_follows_a_killed_job(space, fleet):
    def job(shards):
        flags = "--namespace", space.name, "--lease-namespace", space.name, "--lease-duration", "6"
        return Controller(space.sandbox.controller_kubeconfig, *flags, "--shards", str(shards))

    def sized(replicas):
        return service(*three_forms(1), replicas=replicas, topologyPolicy=BY_RACK)

    async with job(2) as first, job(1) as second:
        old = await space.run(sized(2))
        assert (await second.get("/readyz"))[1].startswith("standby: ")
        assert [(await each.metrics()).total("stormray_leader") for each in (first, second)] == [1, 0]

        wedged = psutil.Process(first.actor_pid("shard-0"))
        wedged.suspend()
        await space.run(sized(4))
        await eventually(lambda: not alive([wedged]))

        actors = first.descendants()
        os.kill(first.pid, signal.SIGKILL)
        await eventually(lambda: not first.running, interval=0.001)
        asked = len(space.sandbox.requests())
        pods = await space.run(sized(6))
        creators = {
            each.agent.rpartition(".")[0]
            for each in space.sandbox.requests()[asked:]
            if (each.verb, each.namespace) == ("create", space.name) and each.resource in ("rolesets", "pods")
        }
        lease = await space.sandbox.client.get(LEASES, space.name, f"stormray.ns.{space.name}")
        assert creators == {f"stormray/{lease['spec']['holderIdentity']}"}
        await eventually(lambda: not alive(actors))
        assert (await second.metrics()).total("stormray_leader") == 1

    assert uids(old) < uids(pods) == {pod.uid for pod in space.created}
    assert [each["spec"]["holderIdentity"] for each in await space.list(LEASES)] == [""] * 3
