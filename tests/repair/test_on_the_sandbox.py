"""What only the real admission chain, scheduler and eviction API can show."""

import json

from reconciler.api import keys
from reconciler.kube.resources import PODS, QUOTAS, ROLESETS, Resource
from stormray.sandbox import GPU, SimNode, Topology
from tests.cli.stage import Stage
from tests.repair.stages import OnSandbox
from tests.repair.test_scenarios import ENGINES, rack, racked
from tests.support.dumps import as_yaml
from tests.support.evictions import enforced, evict, tolerating
from tests.support.manifests import pod_template, role, service
from tests.support.places import REQUIRED, count_by_domain, node_of
from tests.support.space import condition, is_ready, name_of, uids

LIMIT_RANGES = Resource("v1", "limitranges", "LimitRange")


async def test_defaults_of_a_limit_range_are_planned_for(space, nodes):
    await nodes([SimNode(node.name, node.labels, {"cpu": 4}) for node in rack("r1") + rack("r2")])
    defaults = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "3"}}]}
    await space.create(LIMIT_RANGES, {"metadata": {"name": "defaults"}, "spec": defaults})

    await space.apply(racked(role(replicas=2), mode="Hold", replicas=3))

    await space.says("Progressing", "needs 6 cpu in one rack; the best, r1, has 2 free")
    assert len(set(map(node_of, await space.ready_pods(4)))) == len(space.created) == 4


async def test_plan_and_explain_see_admission_and_quota_as_the_status_does(sandbox, space, nodes, tmp_path):
    stage, commands, file = OnSandbox(space, nodes), Stage(sandbox, space.name), tmp_path / "chat.yaml"
    await stage.add(rack("r1", 4, taints=[{"key": GPU, "effect": "NoSchedule"}]))
    await stage.set_quota(24)
    file.write_text(as_yaml(manifest := racked(ENGINES, replicas=2)))

    before = await commands.run("plan", "-f", file, "-o", "json")
    await space.apply(manifest)
    await stage.comes_to((2, 2, "r1"), (0, 0), saying=("Placed", "which has 8 of 24 left"))
    (explained,) = (await commands.json("explain", "chat"))["items"]

    (planned,) = json.loads(before.stdout)["items"]
    said = sorted(condition(each, "Placed")["message"] for each in await space.list(ROLESETS))
    assert before.status == 1
    for answer in (planned, explained):
        assert sorted(each["message"] for each in answer["groups"]) == said


async def test_a_zone_without_gpus_gets_no_group(space, nodes):
    await nodes([*Topology(2, 1, 2).build(), SimNode("cpu", {keys.ZONE: "z3"})])

    pods = await space.run(
        service(role(gpus=8), replicas=4, spreadPolicy=[{"key": keys.ZONE, "mode": "Required"}])
    )

    assert count_by_domain(space, pods, keys.ZONE) == {"z1": 2, "z2": 2}


async def test_the_place_of_a_pod_that_its_kubelet_evicts_is_not_given_to_a_waiting_group(space, nodes):
    await nodes(rack("r1"))
    old = await space.run(racked(ENGINES))
    await space.apply(racked(role(gpus=8), mode="Hold", name="waiter"))
    await space.says("Progressing", "held by StormService chat", "waiter")

    evicted = {"phase": "Failed", "reason": "Evicted", "conditions": [{"type": "Ready", "status": "False"}]}
    await space.patch({"status": evicted}, name_of(old[0]), PODS, subresource="status")

    await space.ready_pods(2, but=uids(old[:1]))
    assert {pod.labels[keys.SERVICE_NAME] for pod in space.created} == {"chat"}


async def test_pods_that_cannot_be_bound_keep_nobody_off_idle_gpus(space, nodes):
    await nodes(rack("r1"))
    for name in ("r1-n1", "r1-n2"):
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
        hopeless = pod_template(gpus=9, affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}})
        await space.create(PODS, {"metadata": {"name": f"for-{name}"}} | hopeless)
    gated = pod_template(gpus=8, schedulingGates=[{"name": "example.com/queue"}])
    await space.apply(racked(role(replicas=2, template=gated), name="queued"))
    await space.says("Progressing", "wait behind scheduling gates", "queued")

    await space.apply(racked(ENGINES, mode="Hold"))

    await space.says("Ready", "Ready: ")


async def test_a_gated_pod_is_bound_once_its_gate_is_lifted(space, nodes):
    await nodes(rack("r1"))
    await space.apply(
        racked(role(template=pod_template(gpus=8, schedulingGates=[{"name": "example.com/queue"}])))
    )
    await space.says("Progressing", "wait behind scheduling gates")
    (gated,) = await space.pods()

    await space.patch({"spec": {"schedulingGates": None}}, name_of(gated), PODS)

    assert uids(await space.ready_pods(1)) == uids([gated])


async def test_groups_that_cannot_grow_count_as_available(sandbox, space, nodes):
    def sized(prefill):
        return tolerating(racked(role("prefill", prefill, gpus=8), replicas=3), 1)

    await nodes(rack("r1") + rack("r2") + rack("r3"))
    old = await space.run(sized(2))

    await space.apply(sized(3))

    await space.says("Progressing", "3 are available at their earlier size")
    await enforced(space, allowed=1, healthy=6)
    shown = (await Stage(sandbox, space.name).run("status", "chat")).stdout
    assert "3/3 groups" in shown
    assert "cannot grow: needs 8" in shown
    assert uids(filter(is_ready, await space.pods())) == uids(old)
    assert sum([await evict(space, pod) for pod in old[::2]]) == 1


async def test_a_frozen_group_is_not_moved_until_it_is_unfrozen(space, nodes):
    stage = OnSandbox(space, nodes)
    await stage.add(rack("r1"))
    await space.run(racked(ENGINES, mode="Hold"))
    await stage.add(rack("r2"))
    await space.patch({"metadata": {"labels": {keys.FROZEN: "true"}}})
    await space.says("Frozen", "Frozen")

    await stage.taint("r1-n2", "example.com/gpu-unhealthy")
    await stage.evict_from("r1-n2")
    await stage.comes_to((1, 1, "r1"), saying=("Stranded", "Frozen: "))

    await space.patch({"metadata": {"labels": {keys.FROZEN: None}}})
    await stage.comes_to((2, 2, "r2"))


async def test_a_quota_entry_that_kubernetes_ignores_holds_nothing(space, nodes):
    await nodes(rack("r1"))
    await space.create(QUOTAS, {"metadata": {"name": "idle"}, "spec": {"hard": {f"limits.{GPU}": "4"}}})
    await space.until(QUOTAS, lambda found: found[0]["status"].get("hard"))

    assert len(await space.run(racked(ENGINES, mode="Hold"))) == 2
