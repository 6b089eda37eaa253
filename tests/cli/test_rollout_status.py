"""`stormray rollout status`, and how commands find their service."""

import asyncio
import json
from pathlib import Path

import pytest
import yaml

from load_tests.chaos.proxy import FaultProxy, refuse
from reconciler.kube.resources import STORMSERVICES
from stormray.cli.rollout import seconds
from tests.cli.forked import stormray
from tests.cli.workloads import role, service
from tests.support.waiting import eventually

STATUS = ("rollout", "status", "chat")


async def looks(proxy: FaultProxy, more: int = 2) -> None:
    """Waits until the command has read the service as it is now."""
    wanted = len(proxy.seen("get")) + more
    await eventually(lambda: len(proxy.seen("get")) >= wanted)


async def test_it_prints_each_step_once_and_outlasts_an_outage(stage, sandbox):
    await stage.apply(role(), replicas=2)
    async with FaultProxy(sandbox) as proxy:
        command = asyncio.create_task(stage.run(*STATUS, "--timeout", "1m", kubeconfig=proxy.kubeconfig))
        await looks(proxy)
        await stage.report("Progressing", "r7 is \x1b[2Jfull", updatedReplicas=1, readyReplicas=1)
        await looks(proxy, 3)
        await stage.report("ReplicaFailure", "over quota")
        await looks(proxy)
        outage = proxy.inject(refuse(503, "down"), times=None)
        await looks(proxy, 3)
        await stage.report("Ready")
        outage.undo()
        outcome = await command
    assert outcome.status == 0
    assert [line.rpartition("to finish: ")[2] for line in outcome.stdout.splitlines()] == [
        "the controller has not yet seen generation 1",
        r"r7 is \x1b[2Jfull",
        "1 of 2 groups updated, 1 ready; over quota",
        "1 of 2 groups updated, 1 ready; down",
        'stormservice "chat" successfully rolled out',
    ]


async def test_ready_from_before_the_last_edit_does_not_count(stage):
    await stage.apply(role())
    await stage.report("Ready")
    await stage.apply(role(replicas=2))
    assert "not yet seen generation 2" in (await stage.run(*STATUS, "--timeout", "200ms")).complaint


async def test_a_timeout_names_the_failure_and_still_prints_json(stage):
    await stage.apply(role())
    await stage.report("ReplicaFailure", "quota exceeded")
    outcome = await stage.run(*STATUS, "--timeout", "0.2", "-o", "json")
    assert outcome.complaint == "stormray: chat has not rolled out after 0.2 s: quota exceeded"
    assert json.loads(outcome.stdout)["state"] == "Failing"


async def test_without_watching_a_paused_rollout_says_so_and_succeeds(stage):
    await stage.apply(role(), paused=True)
    await stage.report("Progressing", currentRevision="a", updateRevision="b")
    assert (await stage.json(*STATUS, "--no-watch"))["state"] == "Paused"


async def test_a_rival_controller_is_named_although_no_edit_is_observed(stage):
    await stage.apply(role())
    await stage.report("Contested", "another controller is writing", observedGeneration=0)
    assert (await stage.json(*STATUS, "--no-watch"))["message"] == "another controller is writing"


async def test_deleting_the_service_ends_the_wait(stage, sandbox, client):
    await stage.apply(role())
    async with FaultProxy(sandbox) as proxy:
        command = asyncio.create_task(stage.run(*STATUS, "--timeout", "1m", kubeconfig=proxy.kubeconfig))
        await looks(proxy)
        await client.delete(STORMSERVICES, stage.namespace, "chat")
        assert "chat was deleted" in (await command).complaint


async def test_the_namespace_comes_from_the_context_and_all_namespaces_needs_one_match(
    stage, client, tmp_path
):
    await stage.apply(role())
    config = yaml.safe_load(Path(stage.sandbox.kubeconfig).read_text())
    own = config["contexts"][0]["context"] | {"namespace": stage.namespace}
    (tmp_path / "more").write_text(yaml.safe_dump({"contexts": [{"name": "own", "context": own}]}))

    async def status(*flags: str):
        env = {"KUBECONFIG": f"{stage.sandbox.kubeconfig}:{tmp_path / 'more'}"}
        return await stormray(*STATUS, "--no-watch", "-o", "json", *flags, env=env)

    assert "no StormService named chat in namespace default" in (await status()).complaint
    for flags in (["--context", "own"], ["-A"]):
        assert json.loads((await status(*flags)).stdout)["namespace"] == stage.namespace
    await client.create(STORMSERVICES, service(role()))
    try:
        assert f"default, {stage.namespace}; choose one with -n" in (await status("-A")).complaint
    finally:
        await client.delete(STORMSERVICES, "default", "chat")


@pytest.mark.parametrize(
    ("text", "value"), [("0", 0), ("90", 90), ("1h30m", 5400), ("1.5s", 1.5), ("5ms", 0.005)]
)
def test_durations(text, value):
    assert seconds(text) == value
