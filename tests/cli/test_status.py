"""`stormray status` on objects that have no status at all, as if the CRDs had pruned it."""

import re

import pytest

from load_tests.chaos.proxy import FaultProxy, refuse
from reconciler.kube.resources import PODS, PODSETS, ROLESETS
from reconciler.render import replicas
from reconciler.render.service import roleset
from reconciler.render.specs import read_podset, read_roleset
from stormray.sandbox import RACK, Topology
from tests.cli.stage import view
from tests.cli.workloads import role
from tests.sandbox.pods import Pods, is_ready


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
