"""Evictions and drains, against the real eviction API and disruption controller."""

import asyncio

import pytest

from reconciler.api import keys
from reconciler.kube.resources import DISRUPTION_BUDGETS, PODS, ROLESETS, STORMSERVICES
from stormray.sandbox import RACK, Topology
from tests.support.evictions import enforced, evict, evict_all, grouped, tolerating
from tests.support.manifests import BY_RACK, role, roleset, service
from tests.support.places import domains, node_of
from tests.support.scaling import scale, scaler_at, scalers, shared_as
from tests.support.space import by_group, condition, is_ready, label, name_of, uids
from tests.support.waiting import eventually

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("controller")]

EIGHT_PODS = role("prefill", 4), role("decode", 2, size=2)


def keep_new_pods_unready(space, old):
    return space.sandbox.kubelet.keep_unready(lambda pod: pod["metadata"]["uid"] not in uids(old))


async def test_one_group_evicts_freely_and_the_others_are_refused(space, fleet, controller):
    old = await space.run(tolerating(service(*EIGHT_PODS, replicas=4), 1))
    await enforced(space, allowed=1, healthy=32)
    loading, mark = keep_new_pods_unready(space, old), await space.mark()

    passed = await asyncio.gather(*(evict(space, pod) for pod in old))

    assert len({label(pod, keys.ROLESET_NAME) for pod, ok in zip(old, passed, strict=True) if ok}) == 1
    (broken,) = [group for group in grouped(old) if old[passed.index(True)] in group]
    others = [pod for pod in old if pod not in broken]
    await evict_all(space, broken)
    await enforced(space, allowed=0, healthy=24)
    assert not any(await asyncio.gather(*(evict(space, pod) for pod in others)))
    await space.says("DisruptionAllowed", "BudgetSpent: 0 of 4 RoleSets may be evicted")
    await eventually(lambda: spent(controller))

    loading.undo()
    await space.says("DisruptionAllowed", "WithinBudget: 1 of 4")
    await evict_all(space, others[:1])
    await space.settled()
    assert space.extremes(mark, by_group, 8)[0] == 3
    assert await space.unprompted_requests() == []


async def spent(controller):
    return (await controller.metrics()).total("stormray_disruption_budgets", state="BudgetSpent")


async def test_kubectl_drains_a_whole_rack_within_the_budget(space, nodes, controller):
    await nodes(Topology(1, 1, 2).build())
    roles = role("prefill", gpus=4), role("decode", gpus=4)
    old = await space.run(tolerating(service(*roles, replicas=2, topologyPolicy=BY_RACK), 1))
    await nodes(Topology(1, 2, 1, prefix="spare-").build())
    await enforced(space, allowed=1, healthy=4)
    mark = await space.mark()

    drain = await asyncio.create_subprocess_exec(
        *(
            space.sandbox.kubectl,
            "--kubeconfig",
            space.sandbox.kubeconfig,
            "--cache-dir",
            space.sandbox.folder,
        ),
        *("drain", "--selector", f"{RACK}=r1", "--timeout", "120s"),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    said = (await drain.communicate())[0].decode()

    assert drain.returncode == 0, said
    assert "violate the pod's disruption budget" in said
    pods = await space.ready_pods(4, but=uids(old))
    assert sorted(map(sorted, domains(space, pods, RACK).values())) == [["spare-r1"], ["spare-r2"]]
    assert space.extremes(mark, by_group, 2)[0] == 1


async def test_a_rollout_and_evictions_share_one_budget(space, fleet):
    def version(image):
        return tolerating(service(role(replicas=2, image=image), replicas=4), 1)

    await space.run(version("engine:1"))
    await enforced(space, allowed=1, healthy=8)
    mark = await space.mark()

    async def harass():
        """Each pod of the old revision is evicted as soon as any budget lets it."""
        while old := [
            pod for pod in await space.pods() if pod["spec"]["containers"][0]["image"] == "engine:1"
        ]:
            await asyncio.gather(*(evict(space, pod) for pod in old if is_ready(pod)))

    await asyncio.gather(harass(), space.apply(version("engine:2")))

    await space.settled()
    assert space.extremes(mark, by_group, 2)[0] == 3


@pytest.mark.parametrize(("make", "groups"), [(service, 2), (roleset, 1)])
async def test_a_roles_tolerance_counts_its_replicas_over_all_groups(space, fleet, make, groups):
    decode = role("decode", 4 // groups, size=2, disruptionTolerance={"maxUnavailable": "25%"})
    old = await space.run(make(role("router"), decode, **({"replicas": groups} if groups > 1 else {})))
    await enforced(space, allowed=1, healthy=8)
    keep_new_pods_unready(space, old)
    first, *others = grouped(old, keys.PODSET_NAME)

    await evict_all(space, first)

    await enforced(space, allowed=0, healthy=6)
    assert not any([await evict(space, replica[0]) for replica in others])
    assert await evict(space, (await space.pods("router"))[0])


async def test_the_budget_follows_the_field_and_warns_of_an_overlap(space, fleet):
    guarded = service(role(replicas=2, disruptionTolerance={"maxUnavailable": 3}), replicas=2)
    await space.run(guarded)
    of_role = await enforced(space, allowed=3, healthy=4)

    await space.apply(tolerating(guarded, 1))
    assert name_of(await enforced(space, allowed=1, healthy=4)) != name_of(of_role)

    for name, labels in (("other", {"role-name": "prefill"}), ("mine", {"role-name": "decode"})):
        spec = {"minAvailable": 1, "selector": {"matchLabels": labels}}
        await space.create(DISRUPTION_BUDGETS, {"metadata": {"name": name}, "spec": spec})
    await space.says("DisruptionAllowed", "Overlap: PodDisruptionBudget mine selects the same pods")
    assert (await space.event("DisruptionBudgetOverlap"))["type"] == "Warning"
    await space.delete("mine", DISRUPTION_BUDGETS)
    await space.says("DisruptionAllowed", "WithinBudget")

    await space.run(service(role(replicas=2), replicas=2))
    await space.until(DISRUPTION_BUDGETS, lambda found: list(map(name_of, found)) == ["other"])
    await space.until(STORMSERVICES, lambda found: not condition(found[0], "DisruptionAllowed"))
    assert len(space.created) == 4


async def test_an_update_in_place_leaves_no_group_unprotected(space, fleet):
    def version(image):
        surging = role(replicas=2, image=image, updateStrategy={"maxSurge": 2})
        return tolerating(service(surging, replicas=3, strategy={"type": "InPlaceUpdate"}), 1)

    old = await space.run(version("engine:1"))
    loading = keep_new_pods_unready(space, old)

    await space.apply(version("engine:2"))

    await space.until(PODS, lambda found: len(found) == 12 and all(map(node_of, found)))
    await enforced(space, allowed=0, healthy=6)
    assert not any([await evict(space, pod) for pod in old])
    loading.undo()
    await space.settled()
    assert (await enforced(space, allowed=1, healthy=6))["spec"]["minAvailable"] == 5
    assert len(await space.list(ROLESETS)) == 3


async def test_the_budget_is_raised_before_a_scaler_adds_pods(space, fleet):
    await space.run(tolerating(service(replicas=2, roleOptions=scalers("decode")), 1))
    await scaler_at(space, 2)
    await enforced(space, allowed=1, healthy=2)
    await space.at_rest()
    before = len(space.writes())

    await scale(space, 6, "decode")
    await shared_as(space, [3, 3])

    await enforced(space, allowed=1, healthy=6)
    kinds = [each.resource for each in space.writes()[before:]]
    assert kinds.index("poddisruptionbudgets") < kinds.index("rolesets")
