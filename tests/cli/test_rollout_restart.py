"""`stormray rollout restart`. tests/e2e/test_restart.py follows one to its end."""

import asyncio

import pytest

from load_tests.chaos.proxy import FaultProxy, hold, lose_response, refuse
from reconciler.kube.resources import STORMSERVICES
from stormray.rollout.restart import restart
from tests.cli.workloads import role, service
from tests.support.shipped import kubectl
from tests.support.waiting import eventually

STAMP = "kubectl.kubernetes.io/restartedAt"


async def annotations(stage):
    roles = (await stage.get())["spec"]["template"]["spec"]["roles"]
    return {each["name"]: each["template"].get("metadata", {}).get("annotations", {}) for each in roles}


async def stamped(stage):
    return [name for name, found in (await annotations(stage)).items() if STAMP in found]


async def test_one_role_is_stamped_and_the_notes_say_what_else_restarts(stage):
    noted = role("decode")
    noted["template"]["metadata"] = {"annotations": {"mine": "kept"}}
    await stage.revise(
        1, role("prefill"), noted, replicas=4, updateStrategy={"maxSurge": 2, "partition": "75%"}
    )

    outcome = await stage.run("rollout", "restart", "chat", "--role", "decode")

    assert outcome.stdout.endswith("/chat restarted\n")
    assert outcome.stderr.splitlines() == [
        "Note: RollingUpdate replaces whole groups, with at most 0 of 4 unavailable and 2 extra, so the pods "
        "of prefill restart too",
        "Note: the partition holds back 3 of 4 groups until `stormray rollout promote chat`",
    ]
    assert await stamped(stage) == ["decode"]
    assert (await annotations(stage))["decode"]["mine"] == "kept"
    assert "(decode restart)" in (await stage.run("rollout", "undo", "chat")).stdout


@pytest.mark.parametrize("spec", [{"updateStrategy": {"type": "InPlaceUpdate"}}, {"mode": "Pooled"}], ids=str)
async def test_every_restart_counts_however_soon_it_follows(stage, client, spec):
    first = (await stage.apply(role("prefill"), role("decode"), **spec))["metadata"]["generation"]

    for _ in range(3):
        (note,) = await restart(client, await stage.get(), ())

    assert "all groups roll at once" in note
    assert (await stage.get())["metadata"]["generation"] == first + 3
    assert await stamped(stage) == ["prefill", "decode"]


async def test_it_refuses_what_could_not_roll(stage):
    async def complaint(*flags):
        return (await stage.run("rollout", "restart", "chat", *flags)).complaint

    assert "no StormService named chat" in await complaint()
    await stage.apply(role("prefill"), role("decode"))
    assert "no role 'decod'; it has prefill, decode" in await complaint(
        "--role", "prefill", "--role", "decod"
    )
    assert await stamped(stage) == []
    await stage.apply(role(), paused=True)
    assert "rollout resume chat" in await complaint()
    await stage.apply({"name": "engine"})
    assert "its spec is invalid: spec.template.spec.roles[0].template" in await complaint()
    await stage.apply()
    assert "has no roles" in await complaint()


async def test_an_edit_of_roles_meanwhile_is_kept_and_the_right_role_restarts(stage, sandbox):
    await stage.apply(role("prefill"), role("decode"))
    async with FaultProxy(sandbox) as proxy:
        held = proxy.inject(hold(release := asyncio.Event()), verb="patch")
        command = stage.run("rollout", "restart", "chat", "--role", "decode", kubeconfig=proxy.kubeconfig)
        restarting = asyncio.create_task(command)
        await eventually(lambda: held.hits)
        await stage.apply(role("router"), role("prefill"), role("decode"))
        release.set()
        assert (await restarting).status == 0

    assert list(await annotations(stage)) == ["router", "prefill", "decode"]
    assert await stamped(stage) == ["decode"]


async def test_it_reports_a_refusal_and_survives_a_lost_answer(stage, sandbox):
    first = (await stage.apply(role()))["metadata"]["generation"]
    async with FaultProxy(sandbox) as proxy:
        proxy.inject(refuse(403, "not yours"), verb="patch")
        proxy.inject(lose_response, verb="patch")
        refused, lost = [
            await stage.run("rollout", "restart", "chat", kubeconfig=proxy.kubeconfig) for _ in "12"
        ]

    assert (refused.complaint, lost.status) == ("stormray: not yours", 0)
    assert (await stage.get())["metadata"]["generation"] == first + 1


@pytest.mark.parametrize("flags", [(), ("--server-side",)], ids=["client-side", "server-side"])
async def test_it_says_when_the_next_apply_will_undo_it(stage, sandbox, client, flags):
    body = service(role(), namespace=stage.namespace)
    await kubectl(sandbox, "apply", *flags, "-f", "-", objects=[body])

    said = "a later `kubectl apply`" in (await stage.run("rollout", "restart", "chat")).stderr

    assert (await kubectl(sandbox, "apply", *flags, "-f", "-", objects=[body])).status == 0
    assert (said, await stamped(stage)) == ((False, ["engine"]) if flags else (True, []))


async def test_it_says_that_a_frozen_service_waits(stage, client):
    await stage.apply(role())
    frozen = {"metadata": {"labels": {"stormray.dev/frozen": "true"}}}
    await client.patch(STORMSERVICES, stage.namespace, "chat", frozen)

    assert (
        "nothing restarts until `stormray unfreeze`" in (await stage.run("rollout", "restart", "chat")).stderr
    )


async def test_it_says_that_a_group_that_cannot_grow_may_not_come_back(stage):
    await stage.apply(role())
    await stage.report("Progressing", reason="CannotGrow")

    assert "its replacement may not fit" in (await stage.run("rollout", "restart", "chat")).stderr
