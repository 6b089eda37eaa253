"""`stormray status` on objects that have no status at all, as if the CRDs had pruned it."""

import asyncio
import json
import re
import signal
import sys

import pytest

from load_tests.chaos.proxy import FaultProxy, hold, refuse
from reconciler.api import keys
from reconciler.kube.resources import PODS, PODSETS, ROLESETS, STORMSERVICES
from reconciler.render import replicas
from reconciler.render.service import roleset
from reconciler.render.specs import read_podset, read_roleset
from stormray.sandbox import RACK, Topology
from stormray.status.pod_notes import note_of
from tests.cli.stage import view
from tests.cli.workloads import role
from tests.sandbox.pods import Pods, is_ready
from tests.support.waiting import eventually


@pytest.fixture
async def group(stage, client, nodes):
    """One group of two: its router runs in rack r1, and its one PodSet in r2."""
    one, two = await nodes(Topology(zones=1, racks=2, nodes=1, prefix="s-").build())
    roles = role("router", nodeName=one.name), role("decode", nodeName=two.name) | {"podGroupSize": 2}
    revision = await stage.revise(1, *roles, key=RACK, replicas=2)
    body = roleset(view(await stage.get()), "chat-roleset-abcde", 0, 2, revision, revision)
    owner = view(await client.create(ROLESETS, body))
    plan = read_roleset(owner.spec)
    podset = view(await client.create(PODSETS, replicas.podset(owner, plan, plan.roles["decode"], "set", 0)))
    members = [replicas.member_pod(podset, read_podset(podset.spec), index) for index in (0, 1)]
    for pod in (replicas.direct_pod(owner, plan, plan.roles["router"], "router", None), *members):
        await client.create(PODS, pod)
        await Pods(client, stage.namespace).until(pod["metadata"]["name"], is_ready)
    await stage.report("Progressing", "waiting for [red]room", updateRevision=revision.name)


def cells(text: str) -> list[list[str]]:
    return [re.split(r"(?<=\S) {3,}", line) for line in text.splitlines()]


@pytest.mark.usefixtures("group")
async def test_readiness_and_domains_come_from_pods_and_nodes(stage, sandbox, client):
    assert cells((await stage.run("status")).stdout) == [
        ["NAME", "READY", "STATE", "PLACED", "DOMAINS"],
        ["stormservice/chat", "1/2 groups", "Progressing"],
        ["│  waiting for [red]room"],
        ["└─ chat-roleset-abcde", "3/3 pods", "Ready", "rack=s-r1,s-r2"],
        ["   ├─ router", "1/1 pods", "Ready", "rack=s-r1"],
        ["   └─ decode", "1/1 podsets", "Ready", "rack=s-r2"],
    ]
    sandbox.kubelet.keep_unready("set-1")
    await Pods(client, stage.namespace).until("set-1", lambda pod: not is_ready(pod))
    await stage.report("Ready", updateRevision="newer")
    (service,) = (await stage.json("status", "chat"))["items"]
    (group,) = service["children"]
    assert (service["ready"], service["state"]) == (0, "NotReady")
    assert (group["ready"], group["state"], group["notes"]) == (2, "NotReady", ["outdated"])
    assert [(each["ready"], each["message"]) for each in group["children"]] == [
        (1, ""),
        (0, "pod set-1 is not ready"),
    ]


@pytest.mark.usefixtures("group")
async def test_a_group_or_podset_by_name_and_every_namespace(stage):
    for name, kind in (("chat-roleset-abcde", "RoleSet"), ("set", "PodSet")):
        (item,) = (await stage.json("status", name))["items"]
        assert (item["kind"], item["state"]) == (kind, "Ready")
    heading, first, *_ = cells((await stage.run("status", "chat", "-A")).stdout)
    assert (heading[0], first[0]) == ("NAMESPACE", stage.namespace)


@pytest.mark.usefixtures("group")
async def test_it_does_without_nodes_but_not_without_pods(stage, sandbox, client):
    recorded = {"placement": {RACK: ["recorded"]}}
    await client.patch(ROLESETS, stage.namespace, "chat-roleset-abcde", {"status": recorded}, "status")
    async with FaultProxy(sandbox) as proxy:
        proxy.inject(refuse(403), resource="nodes")
        (service,) = (await stage.json("status", kubeconfig=proxy.kubeconfig))["items"]
        assert service["children"][0]["domains"] == recorded["placement"]
        proxy.inject(refuse(403, "no pods for you"), resource="pods")
        assert "no pods for you" in (await stage.run("status", kubeconfig=proxy.kubeconfig)).complaint


async def test_an_empty_namespace(stage):
    outcome = await stage.run("status")
    assert (outcome.status, outcome.stdout) == (0, "")
    assert stage.namespace in outcome.stderr
    assert await stage.json("status") == {"items": []}
    assert "named chat in namespace" in (await stage.run("status", "chat")).complaint


async def crash(stage, pod):
    stage.sandbox.kubelet.crash_image("example.com/engine:1", pod)
    await Pods(stage.sandbox.client, stage.namespace).until(
        pod, lambda found: "CrashLoopBackOff" in str(found)
    )


@pytest.mark.usefixtures("group")
async def test_a_crashing_container_is_named_before_a_pod_that_only_waits_for_it(stage, sandbox, client):
    sandbox.kubelet.keep_unready("set-0")
    await Pods(client, stage.namespace).until("set-0", lambda pod: not is_ready(pod))
    await crash(stage, "set-1")

    said = "2 pods are not ready, such as set-1: container main: CrashLoopBackOff, after exit code 1\n"
    assert said in (await stage.run("status")).stdout


@pytest.mark.parametrize(
    ("reported", "said"),
    [
        ({"state": {"waiting": {"reason": "ContainerCreating"}}}, ""),
        ({"state": {"running": {}}, "lastState": {}}, ""),
        ({"state": {"terminated": {"exitCode": 0, "reason": "Completed"}}}, ""),
        ({"ready": True, "state": {"running": {}}, "lastState": {"terminated": {"exitCode": 1}}}, ""),
        ({"state": {"waiting": {"reason": "ImagePullBackOff"}}}, "ImagePullBackOff"),
        ({"state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}, "exit code 137 (OOMKilled)"),
        (
            {"state": {"running": {}}, "lastState": {"terminated": {"exitCode": 2}}},
            "restarted after exit code 2",
        ),
    ],
)
@pytest.mark.parametrize("field", ["containerStatuses", "initContainerStatuses"])
def test_what_is_said_of_a_container(field, reported, said):
    pod = {"metadata": {}, "status": {field: [{"name": "main", **reported}]}}
    assert note_of(json.dumps(pod).encode()).trouble == (said and f"container main: {said}")


@pytest.mark.usefixtures("group")
async def test_promote_warns_of_a_canary_that_is_not_ready(stage, sandbox, client):
    async def promoted(**options):
        partition = {"spec": {"updateStrategy": {"partition": 1}}}
        await client.patch(STORMSERVICES, stage.namespace, "chat", partition)
        outcome = await stage.run("rollout", "promote", "chat", **options)
        assert (outcome.status, "partition" in (await stage.get())["spec"]["updateStrategy"]) == (0, False)
        return outcome.stderr

    await stage.report("Progressing", currentRevision="earlier")
    assert await promoted() == ""
    await crash(stage, "router")
    assert re.fullmatch(
        r"warning: 1 of 1 .*chat-roleset-abcde.*CrashLoopBackOff.*undo chat.*\n", await promoted()
    )
    async with FaultProxy(sandbox) as proxy:
        proxy.inject(refuse(403, "no pods for you"), resource="pods")
        assert "could not be checked: no pods for you" in await promoted(kubeconfig=proxy.kubeconfig)
    await stage.report("Progressing", updateRevision="newer")
    assert await promoted() == ""


@pytest.mark.usefixtures("group")
async def test_what_drains_is_shown_and_is_not_ready(stage, client):
    async def annotate(resource, name, key, value):
        await client.patch(resource, stage.namespace, name, {"metadata": {"annotations": {key: value}}})

    async def rows():
        return [each[:3] for each in cells((await stage.run("status")).stdout) if "room" not in each[0]][1:]

    await annotate(PODS, "router", keys.DRAINING, "true")
    _, group, router, said, _ = await rows()
    assert (group[1:], router[1:]) == (["2/3 pods", "NotReady, draining"], ["0/1 pods", "NotReady, draining"])
    assert said[-1] == "pod router is draining"

    await annotate(PODS, "router", keys.DRAINING, None)
    await annotate(ROLESETS, "chat-roleset-abcde", keys.DRAIN_REQUEST, "{}")
    service, group, *_ = await rows()
    assert (service[1], group[2]) == ("0/2 groups", "Draining")


async def test_watch_prints_each_change_through_an_outage_until_interrupted(stage, sandbox, tmp_path):
    async def printed(text, count=1):
        await eventually(lambda: output.read_text().count(text) >= count)

    await stage.apply(role())
    await stage.report("Progressing", "first news")
    output = tmp_path / "output"
    async with FaultProxy(sandbox) as proxy:
        command = "-m", "stormray", "status", "-w", "-n", stage.namespace, "--kubeconfig", proxy.kubeconfig
        with output.open("w") as file:
            process = await asyncio.create_subprocess_exec(sys.executable, *command, stdout=file, stderr=file)
        try:
            await printed("first news")
            again = proxy.inject(hold(release := asyncio.Event()), resource="nodes")
            await eventually(lambda: again.hits)
            outage = proxy.inject(refuse(503, "away"), resource="stormservices", times=None)
            release.set()
            await printed("still watching")
            await stage.report("Progressing", "second news")
            outage.undo()
            await printed("second news")
        finally:
            process.send_signal(signal.SIGINT)
            status = await process.wait()

    assert (status, output.read_text().count("first news")) == (130, 1)


@pytest.mark.parametrize("state", ["Ready", "Progressing"])
async def test_it_says_that_a_scaler_is_not_being_used(stage, state):
    await stage.apply(role(), replicas=0)
    conditions = [
        {"type": state, "status": "True", "message": "waiting" * (state != "Ready")},
        {"type": "Scalable", "status": "False", "message": "role engine is not scaled"},
    ]
    await stage.report(state, conditions=conditions)

    assert "role engine is not scaled" in (await stage.run("status")).stdout
