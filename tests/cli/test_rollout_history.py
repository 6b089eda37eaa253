"""`stormray rollout history`, `undo`, `pause` and `resume`."""

import asyncio

import pytest
import yaml

from load_tests.chaos.proxy import FaultProxy, hold, lose_response, refuse
from reconciler.kube.resources import REVISIONS, STORMSERVICES
from reconciler.render.specs import read_service
from stormray.rollout.template_diff import changes
from stormray.sandbox import RACK
from tests.cli.stage import engine, view
from tests.cli.workloads import role, service
from tests.support.waiting import eventually


async def template(stage) -> dict:
    return (await stage.get())["spec"]["template"]


async def test_history_lists_only_the_services_own_revisions_with_their_changes(stage, client):
    first = await stage.revise(1, engine("e:1"))
    await stage.revise(2, engine("e:2"), key=RACK)
    foreign = await client.get(REVISIONS, stage.namespace, first.name)
    foreign["metadata"] = {"name": "other", "namespace": stage.namespace, "labels": {"name": "chat"}}
    await client.create(REVISIONS, foreign)

    _, one, two = (await stage.run("rollout", "history", "stormservice/chat")).stdout.splitlines()
    assert one.startswith("1  ")
    assert two.startswith("2 *")
    assert two.endswith("engine image e:1 -> e:2, topologyPolicy")
    shown = await stage.run("rollout", "history", "chat", "--revision", 1)
    assert yaml.safe_load(shown.stdout) == first.template.source
    assert (await stage.json("rollout", "history", "chat", "--revision", 1))["name"] == first.name
    missing = await stage.run("rollout", "history", "chat", "--revision", 7)
    assert "no revision 7; it has 1, 2" in missing.complaint


async def test_undo_restores_the_whole_template_and_nothing_else(stage):
    first = await stage.revise(1, engine("e:1"))
    await stage.revise(2, engine("e:2", nodeSelector={"a": "b"}), role("router"), key=RACK, replicas=3)
    assert "rolled back to revision 1 (router removed" in (await stage.run("rollout", "undo", "chat")).stdout
    assert await template(stage) == first.template.source
    assert (await stage.get())["spec"]["replicas"] == 3
    assert "skipped rollback" in (await stage.run("rollout", "undo", "chat", "--to-revision", 1)).stdout


async def test_undo_of_an_edit_that_is_not_yet_recorded_goes_back_one_step(stage):
    await stage.revise(1, engine("e:1"))
    second = await stage.revise(2, engine("e:2"))
    await stage.apply({"name": "engine", "template": {"spec": {"containers": "oops"}}})
    assert (await stage.run("rollout", "undo", "chat")).status == 0
    assert await template(stage) == second.template.source


async def test_undo_needs_somewhere_to_go(stage):
    await stage.revise(1, engine("e:1"))
    assert "no earlier revision" in (await stage.run("rollout", "undo", "chat")).complaint
    assert "no revision 4" in (await stage.run("rollout", "undo", "chat", "--to-revision", 4)).complaint


async def test_a_paused_service_refuses_undo_until_it_is_resumed(stage):
    await stage.revise(1, engine("e:1"))
    second = await stage.revise(2, engine("e:2"))
    assert "is not paused" in (await stage.run("rollout", "resume", "chat")).complaint
    assert (await stage.run("rollout", "pause", "chat")).stdout.endswith("/chat paused\n")
    assert (await stage.get())["spec"]["paused"] is True
    assert "already paused" in (await stage.run("rollout", "pause", "chat")).complaint
    assert "rollout resume chat" in (await stage.run("rollout", "undo", "chat")).complaint
    assert await template(stage) == second.template.source
    assert (await stage.run("rollout", "resume", "chat")).status == 0
    assert "paused" not in (await stage.get())["spec"]


@pytest.mark.parametrize("meanwhile", ["edit", "status"])
async def test_undo_yields_to_a_concurrent_edit_but_not_to_a_status_write(stage, sandbox, meanwhile):
    first = await stage.revise(1, engine("e:1"))
    await stage.revise(2, engine("e:2"))
    async with FaultProxy(sandbox) as proxy:
        held = proxy.inject(hold(release := asyncio.Event()), verb="patch")
        undo = asyncio.create_task(stage.run("rollout", "undo", "chat", kubeconfig=proxy.kubeconfig))
        await eventually(lambda: held.hits)
        await (stage.apply(engine("e:3")) if meanwhile == "edit" else stage.report("Progressing"))
        edited = await template(stage)
        release.set()
        outcome = await undo
    if meanwhile == "edit":
        assert "edited meanwhile" in outcome.complaint
        assert await template(stage) == edited
    else:
        assert outcome.status == 0
        assert await template(stage) == first.template.source


async def test_undo_reports_a_refusal_and_survives_a_lost_answer(stage, sandbox):
    first = await stage.revise(1, engine("e:1"))
    await stage.revise(2, engine("e:2"))
    async with FaultProxy(sandbox) as proxy:
        proxy.inject(refuse(403, "not yours"), verb="patch")
        proxy.inject(lose_response, verb="patch")
        refused, lost = [
            await stage.run("rollout", "undo", "chat", kubeconfig=proxy.kubeconfig) for _ in "12"
        ]
    assert refused.complaint == "stormray: not yours"
    assert "rolled back" in lost.stdout
    assert await template(stage) == first.template.source


@pytest.mark.parametrize(
    ("roles", "said"),
    [
        pytest.param([role("a", dnsPolicy="ClusterFirst"), role("b")], [], id="a-default"),
        pytest.param([role("a", replicas=0), role("b")], ["a replicas 1 -> 0"], id="scaled"),
        pytest.param([role("a"), role("c")], ["b removed", "c added"], id="renamed"),
        pytest.param([role("b"), role("a")], ["order of roles"], id="reordered"),
        pytest.param([role("a", limits={"cpu": 1}), role("b")], ["a pod template"], id="resources"),
        pytest.param([role("a") | {"podGroupSize": 2}, role("b")], ["a podGroupSize"], id="grouped"),
        pytest.param([role("a") | {"template": {}}, role("b")], ["a pod template"], id="invalid"),
    ],
)
async def test_changes_between_templates(client, namespace, roles, said):
    async def stored(*roles):
        made = await client.create(STORMSERVICES, service(*roles, namespace=namespace), dry_run=True)
        return read_service(
            view(made | {"metadata": made["metadata"] | {"resourceVersion": ""}}).spec
        ).template

    assert changes(await stored(role("a"), role("b")), await stored(*roles)) == said


async def test_undo_says_that_it_turns_a_scaler_off(stage):
    await stage.revise(1, engine("engine:1"))
    scaled = {"spec": {"template": {"spec": {"roleOptions": {"engine": {"scaler": True}}}}}}
    await stage.sandbox.client.patch(STORMSERVICES, stage.namespace, "chat", scaled)

    said = (await stage.run("rollout", "undo", "chat")).stderr

    assert "no scaler for engine, which returns to 1 replica in each group" in said
