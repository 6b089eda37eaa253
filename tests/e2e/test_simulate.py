"""`plan`, `explain` and `topology` against the running controller."""

import json

import pytest

from reconciler.api import keys
from reconciler.kube.resources import NODES, PODS, ROLESETS
from stormray.sandbox import GPU, Topology
from stormray.sandbox.identity import ADMIN
from tests.cli.stage import Stage
from tests.support.dumps import as_yaml, listing
from tests.support.manifests import BY_RACK, role, service
from tests.support.space import condition, label, name_of

pytestmark = pytest.mark.usefixtures("controller")

# Nothing in its name suggests a rack, so only a policy can make it a level.
CELL = "example.com/cell"


def chat(replicas: int) -> dict:
    roles = role("router"), role("prefill", 2, gpus=2, stateful=True), role("decode", gpus=4, size=2)
    return service(*roles, replicas=replicas, topologyPolicy=BY_RACK | {"key": CELL}, whenUnplaceable="Hold")


def seated(groups: list[dict]) -> list[tuple[str, str]]:
    return sorted((s["role"], s["node"]) for each in groups for s in each["seats"] for _ in range(s["pods"]))


async def test_the_plan_comes_true_and_is_then_explained(sandbox, client, space, nodes, tmp_path):
    for cell in "ab":
        await nodes(Topology(zones=1, racks=1, labels={CELL: cell}, prefix=f"{cell}-").build())
    stage, file, dump = Stage(sandbox, space.name), tmp_path / "chat.yaml", tmp_path / "cluster.yaml"
    file.write_text(as_yaml(chat(2)))

    before = len(sandbox.requests(ADMIN))
    (planned,) = (await stage.json("plan", "-f", file))["items"]
    made = [each for each in sandbox.requests(ADMIN)[before:] if each.resource not in ("nodes", "leases")]
    assert "priorityclasses" in {each.resource for each in made}
    assert [("dryRun=All" in each.uri, each.resource) for each in made if each.is_write] == [
        (True, "pods")
    ] * 3
    pods = await space.run(chat(2))
    real = sorted((label(pod, keys.ROLE_NAME), pod["spec"]["nodeName"]) for pod in pods)
    assert seated(planned["groups"]) == real

    # The running pods are recognised, live and in a dump.
    file.write_text(as_yaml(chat(3)))
    items = [
        each | {"apiVersion": "v1", "kind": resource.kind}
        for resource in (NODES, PODS)
        for each in await client.list(resource)
    ]
    dump.write_text(as_yaml(listing(items)))
    live = await stage.run("plan", "-f", file, "-o", "json")
    assert live == await stage.run("plan", "-f", file, "-o", "json", "--cluster", dump)
    (grown,) = json.loads(live.stdout)["items"]
    assert (live.status, grown["notes"]) == (1, ["keeps 10 running pods in place"])
    assert [each["placed"] for each in grown["groups"]] == ["Planned", "Planned", "Held"]

    await space.apply(chat(3))
    rolesets = await space.until(
        ROLESETS, lambda found: any(condition(each, "Placed").get("reason") == "Held" for each in found)
    )
    (held,) = (each for each in rolesets if condition(each, "Placed").get("reason") == "Held")
    (explained,) = (await stage.json("explain", "chat"))["items"]
    assert seated(explained["groups"]) == real
    last = explained["groups"][2]
    assert (last["name"], last["placed"], last["fits"]) == (name_of(held), "Held", False)
    assert last["message"] == condition(held, "Placed")["message"] == grown["groups"][2]["message"]
    assert [(each["domain"], GPU in each["obstacle"]) for each in last["nearest"]] == [
        ("a", True),
        ("b", True),
    ]
    assert "0 of 1 group fits" in (await stage.run("explain", f"roleset/{name_of(held)}")).stdout

    drawn = await stage.json("topology")
    assert drawn["levels"][:2] == [keys.ZONE, CELL]
    assert drawn["cluster"]["gpus"] == {"total": 32, "used": 24, "free": 8, "unavailable": 0}
    assert [each["gpus"] for each in drawn["cluster"]["groups"]] == [12, 12]


@pytest.mark.usefixtures("fleet")
async def test_groups_without_a_policy_are_explained_too(sandbox, space):
    stage = Stage(sandbox, space.name)
    await space.run(service(role(gpus=8)))
    assert "it has no placement policy" in (await stage.run("explain", "chat")).stdout

    await space.apply(service(role(gpus=9), name="huge"))
    await space.until(PODS, lambda pods: len(pods) == 2)
    (huge,) = (await stage.json("explain", "huge"))["items"]
    assert not huge["fits"]
    assert f"9 {GPU}" in huge["groups"][0]["message"]
    assert "named other" in (await stage.run("explain", "other")).complaint
