"""Creating, scaling, repairing and deleting, at all three levels."""

from reconciler.api import keys
from reconciler.kube.resources import PODS, PODSETS, REVISIONS, ROLESETS, SERVICES, STORMSERVICES
from reconciler.render.slots import SLOTS
from tests.support.manifests import BY_RACK, pod_template, podset, role, roleset, service, three_forms
from tests.support.space import annotation, condition, is_ready, label, name_of, tally, uids
from tests.support.waiting import eventually


def variables(pod):
    return {entry["name"]: entry.get("value", "") for entry in pod["spec"]["containers"][0]["env"]}


def labels_of(items, name):
    return [item["metadata"].get("labels") for item in items if name_of(item) == name]


async def test_a_service_becomes_ready_pods_of_all_three_forms(space, fleet):
    pods = await space.run(service(*three_forms(), replicas=2))

    assert tally(pods, keys.ROLE_NAME) == {"router": 4, "prefill": 4, "decode": 8}
    status = (await space.get())["status"]
    (revision,) = await space.list(REVISIONS)
    assert [each["type"] for each in status.pop("conditions")] == ["Ready"]
    counts = {"replicas": 4, "readyReplicas": 4, "updatedReplicas": 4, "updatedReadyReplicas": 4}
    assert status == {
        **dict.fromkeys([*counts, "currentReplicas"], 2),
        **dict.fromkeys(["currentRevision", "updateRevision"], name_of(revision)),
        "observedGeneration": 1,
        "collisionCount": 0,
        "reason": "Ready",
        "scalingTargetSelector": "storm-service-name=chat",
        "scaleSelector": "storm-service-name=chat,stormray.dev/scale-target=true",
        "roleStatuses": [{"name": name, **counts} for name in ("decode", "prefill", "router")],
    }
    groups = {name_of(each): each for each in await space.list(ROLESETS)}
    assert sorted(annotation(each, keys.ROLESET_INDEX) for each in groups.values()) == ["0", "1"]
    for pod in pods:
        group, stateless = groups[label(pod, keys.ROLESET_NAME)], label(pod, keys.ROLE_NAME) == "router"
        assert variables(pod)["ROLESET_INDEX"] == annotation(group, keys.ROLESET_INDEX)
        assert label(pod, keys.SLOT) == label(group, keys.SLOT)
        assert pod["spec"].get("hostname") == (None if stateless else name_of(pod))
        assert pod["spec"]["subdomain"] == "chat"
        assert "affinity" not in pod["spec"]
    sets = await space.until(PODSETS, lambda found: all(each["status"]["phase"] == "Ready" for each in found))
    assert [each["status"] for each in sets] == [{"phase": "Ready", "readyPods": 2, "totalPods": 2}] * 4
    headless = (await space.get("chat", SERVICES))["spec"]
    assert (headless["clusterIP"], headless["publishNotReadyAddresses"]) == ("None", True)
    assert (await space.event("HeadlessServiceSynced"))["source"] == {"component": "stormservice-controller"}
    assert (await space.event("ReplacingUnhealthy"))["source"] == {"component": "podset-controller"}


async def test_both_shards_reconcile_one_service_and_create_no_pod_twice(space, fleet, controller):
    async def reconciles():
        scrape = await controller.metrics()
        return [scrape.total("stormray_reconciles_total", kind="RoleSet", shard=shard) for shard in "01"]

    before = await reconciles()
    pods = await space.run(service(*three_forms(3), replicas=6, topologyPolicy=BY_RACK))

    assert {int(label(each, keys.SLOT)) % 2 for each in await space.list(ROLESETS)} == {0, 1}

    async def recorded():
        assert all(now >= then + 3 for then, now in zip(before, await reconciles(), strict=True))
        creates = [each for each in space.writes() if (each.verb, each.resource) == ("create", "pods")]
        assert len(pods) == len(creates) == 72
        return True

    await eventually(recorded)
    assert not [each for each in space.writes() if each.verb == "delete"]


async def test_a_settled_fleet_causes_no_write_and_no_list(space, fleet):
    await space.run(service(*three_forms(), replicas=2, topologyPolicy=BY_RACK))

    assert await space.unprompted_requests() == []


async def test_the_scale_subresource_scales_and_new_groups_take_the_lowest_free_index(space, fleet):
    await space.run(service(replicas=3))
    groups = {annotation(each, keys.ROLESET_INDEX): each for each in await space.list(ROLESETS)}
    await space.delete(name_of(groups["1"]), ROLESETS)
    await space.until(ROLESETS, lambda found: len(found) == 3 and not uids(found) & uids([groups["1"]]))

    await space.patch({"spec": {"replicas": 5}}, subresource="scale")
    await space.settled()

    assert sorted(annotation(each, keys.ROLESET_INDEX) for each in await space.list(ROLESETS)) == list(
        "01234"
    )
    scale = await space.client.get(STORMSERVICES, space.name, "chat", "scale")
    assert scale["status"] == {
        "replicas": 5,
        "selector": "storm-service-name=chat,stormray.dev/scale-target=true",
    }


async def test_lost_and_failed_replicas_of_every_form_are_replaced(space, fleet):
    await space.run(service(*three_forms(1)))
    (router,), (prefill,) = await space.pods("router"), await space.pods("prefill")
    members, (group,) = await space.pods("decode"), await space.list(PODSETS)

    await space.sandbox.kubelet.fail_pod(space.name, name_of(router))
    await space.delete(name_of(prefill), PODS)
    await space.delete(name_of(group), PODSETS)

    pods = await space.ready_pods(4, but=uids([router, prefill, *members]))
    assert set(map(name_of, [prefill, *members])) < set(map(name_of, pods))


async def test_absent_replicas_mean_one_group_and_no_pods(space, fleet):
    idle = {key: value for key, value in role("idle").items() if key != "replicas"}

    pods = await space.run(service(idle, role("decode"), replicas=None))

    assert tally(pods, keys.ROLE_NAME) == {"decode": 1}
    assert (await space.get())["status"]["roleStatuses"][1] == {"name": "idle", "replicas": 0}


async def test_services_with_overlapping_selectors_keep_to_their_own(space, fleet):
    first = await space.run(service(name="first", replicas=2))
    await space.run(service(role(image="engine:2"), name="second"))

    await space.delete("second")

    assert uids(await space.ready_pods(2)) == uids(first)
    assert (await space.get("first"))["status"]["replicas"] == 2


async def test_rolesets_and_podsets_work_standalone(space, fleet):
    await space.run(roleset(role(replicas=2, stateful=True)))
    pods = await space.run(podset(template=pod_template(labels={keys.MEMBER_INDEX: "7", "team": "a"})))

    members = [pod for pod in pods if label(pod, keys.PODSET_NAME)]
    assert {name_of(pod): label(pod, keys.MEMBER_INDEX) for pod in members} == {
        f"set-{i}": str(i) for i in range(3)
    }
    assert [variables(pod)["STORM_SERVICE_NAME"] for pod in pods if pod not in members] == ["", ""]
    await space.delete("set", PODSETS)
    await space.delete("solo", ROLESETS)
    await space.ready_pods(0)


async def test_long_names_run_and_delete_cleanly(space, fleet):
    names = "m" * 43, "n" * 63
    for name in names:
        await space.run(service(role("prefill", 2, stateful=True), role("decode", 2, size=2), name=name))
    assert tally(await space.pods(), keys.SERVICE_NAME) == dict.fromkeys(names, 6)

    for name in names:
        await space.delete(name)

    for resource in (STORMSERVICES, ROLESETS, PODSETS, PODS, SERVICES, REVISIONS):
        await space.until(resource, lambda found: not found)


async def test_a_finalizer_is_released_only_when_the_children_are_gone(space, fleet):
    await space.run(service(role("router"), role("decode", size=2)))
    with space.sandbox.kubelet.keep_terminating(namespace=space.name):
        await space.delete()
        await space.until(PODS, lambda pods: not any(map(is_ready, pods)), f"{keys.ROLE_NAME}=decode")
        await space.barrier()

        assert [len(await space.list(each)) for each in (STORMSERVICES, ROLESETS, PODSETS)] == [1, 1, 1]
        assert all(map(is_ready, await space.pods("router"))), "PodSets go first"
    await space.until(STORMSERVICES, lambda found: not found)
    assert await space.pods() == []


async def test_a_service_applied_again_at_once_keeps_its_new_children(space, fleet):
    manifest = service(*three_forms(1))
    old = await space.run(manifest)
    with space.sandbox.kubelet.keep_terminating(namespace=space.name):
        await space.delete()
        await space.patch({"metadata": {"finalizers": None}})
        await space.apply(manifest)
        await space.says("Ready", "Ready")
    new = await space.ready_pods(4, but=uids(old))

    await space.barrier()
    assert uids(await space.pods()) == uids(new)
    assert len(space.created) == 8
    owner = (await space.get())["metadata"]["uid"]
    await space.until(
        SERVICES, lambda found: [each["metadata"]["ownerReferences"][0]["uid"] for each in found] == [owner]
    )


async def test_scaling_to_zero_and_back_while_pods_terminate_deletes_no_successor(space, fleet):
    def sized(replicas):
        return roleset(role("prefill", replicas, stateful=True), role("decode", replicas, size=2))

    old = await space.run(sized(4))
    with space.sandbox.kubelet.keep_terminating(namespace=space.name):
        await space.apply(sized(0))
        await space.until(PODS, lambda pods: not any(map(is_ready, pods)))
        await space.apply(sized(4))
        await space.says("Reconciled", "generation 3", "solo", ROLESETS)

    new = await space.ready_pods(12, but=uids(old))
    await space.barrier()
    assert sorted(map(name_of, new)) == sorted(map(name_of, old))
    assert len(space.created) == 24


async def test_orphaning_deletion_leaves_the_children_running(space, fleet):
    pods = await space.run(service(*three_forms(1), replicas=2))

    await space.delete(propagation="Orphan")
    await space.until(STORMSERVICES, lambda found: not found)
    for group in await space.list(ROLESETS):
        await space.delete(name_of(group), ROLESETS, propagation="Orphan")
    await space.until(ROLESETS, lambda found: not found)
    await space.barrier()

    assert uids(await space.ready_pods(8)) == uids(pods)
    assert len(space.created) == 8
    # The PodSets now stand alone, each in its own slot, and still keep their members.
    members = await space.list(PODS, f"{keys.MEMBER_INDEX}=1")
    for member in members:
        await space.delete(name_of(member), PODS)
    await space.ready_pods(8, but=uids(members))
    assert len(space.created) == 10


async def test_stripped_labels_come_back_and_nothing_is_created_or_deleted(space, fleet):
    await space.run(service(*three_forms(1), topologyPolicy=BY_RACK))
    before = len(space.writes())

    for resource in (PODS, PODSETS, ROLESETS, REVISIONS, SERVICES, STORMSERVICES):
        for each in await space.list(resource):
            ours = {key: value for key, value in each["metadata"]["labels"].items() if key != "app"}
            ours = {keys.SLOT: ours[keys.SLOT]} if resource is REVISIONS else ours
            await space.patch({"metadata": {"labels": dict.fromkeys(ours)}}, name_of(each), resource)
            await space.until(
                resource, lambda found, was=each: was["metadata"]["labels"] in labels_of(found, name_of(was))
            )
    await space.barrier()

    assert [each for each in space.writes()[before:] if each.verb != "patch"] == []
    await space.settled()


async def test_a_label_that_names_another_shard_is_put_right(space, fleet):
    pods = await space.run(service(role(replicas=2)))
    slot = label(pods[0], keys.SLOT)

    for resource, item in ((PODS, pods[0]), (ROLESETS, *await space.list(ROLESETS))):
        await space.patch(
            {"metadata": {"labels": {keys.SLOT: str((int(slot) + 1) % SLOTS)}}}, name_of(item), resource
        )
        await space.until(resource, lambda found: all(label(each, keys.SLOT) == slot for each in found))
    await space.barrier()

    assert uids(await space.ready_pods(2)) == uids(pods) == {pod.uid for pod in space.created}


async def test_drift_in_the_headless_service_is_repaired(space, fleet):
    await space.run(service())
    wanted = (await space.get("chat", SERVICES))["spec"]

    for drift in (
        {"selector": {"other": "x"}, "publishNotReadyAddresses": False},
        {"type": "ExternalName", "externalName": "example.com", "clusterIP": None, "clusterIPs": None},
    ):
        await space.patch({"spec": drift}, "chat", SERVICES)
        await space.until(SERVICES, lambda found: [each["spec"] for each in found] == [wanted])


async def test_a_foreign_service_of_the_same_name_is_left_alone(space, fleet):
    foreign = await space.create(SERVICES, {"metadata": {"name": "chat"}, "spec": {"ports": [{"port": 80}]}})

    await space.run(service())

    assert await space.get("chat", SERVICES) == foreign
    assert (await space.event("HeadlessServiceUnavailable"))["type"] == "Warning"


async def test_unreadiness_is_reported_with_its_present_cause(space, fleet):
    await space.run(service(role("prefill"), role("decode")))
    (group,), kubelet = await space.list(ROLESETS), space.sandbox.kubelet

    first = kubelet.keep_unready(lambda pod: label(pod, keys.ROLE_NAME) == "prefill")
    since = condition(await space.says("Ready", "prefill has 0 of 1", name_of(group), ROLESETS), "Ready")
    kubelet.keep_unready(lambda pod: label(pod, keys.ROLE_NAME) == "decode")
    await space.says("Ready", "decode has 0 of 1", name_of(group), ROLESETS)
    first.undo()
    now = condition(await space.says("Ready", "ready: decode has 0 of 1", name_of(group), ROLESETS), "Ready")

    assert now["lastTransitionTime"] == since["lastTransitionTime"]
    found = await space.says("Progressing", ": decode has 0 of 1")
    assert (condition(found, "Ready")["status"], found["status"]["notReadyReplicas"]) == ("False", 1)
    assert len(space.created) == 2
