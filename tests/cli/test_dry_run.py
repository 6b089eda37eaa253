"""`stormray run --dry-run`."""

from stormray.sandbox import CONTROLLER, RACK, Topology
from tests.cli.workloads import role
from tests.support.command import Controller
from tests.support.waiting import eventually


async def test_it_says_what_it_would_write_and_writes_nothing(stage, sandbox, nodes):
    await nodes(Topology(zones=1, racks=1, nodes=1, prefix="dry-").build())
    await stage.apply(role(), key=RACK)
    earlier = len(sandbox.requests(CONTROLLER))
    flags = "--namespace", stage.namespace, "--shards", "3"
    async with Controller(sandbox.controller_kubeconfig, *flags, env={"STORMRAY_DRY_RUN": "true"}) as preview:
        await eventually(lambda: f"would create Pod {stage.namespace}/chat-roleset-" in preview.log)
        assert (await preview.metrics()).total("stormray_actor_up") == 2
    requests = sandbox.requests(CONTROLLER)[earlier:]
    assert requests
    assert [each for each in requests if each.is_write] == []
