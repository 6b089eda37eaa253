"""The DNS names that pods spell from their variables keep reaching their peers."""

import pytest

from reconciler.api import keys
from reconciler.kube.resources import PODS, SERVICES
from tests.support.manifests import role, service
from tests.support.places import node_of
from tests.support.space import is_ready, label, name_of, uids
from tests.support.waiting import eventually

RANK_0 = "{ROLESET_NAME}-{ROLE_NAME}-{ROLE_TEMPLATE_HASH}-0"


def variables(pod):
    return {each["name"]: each.get("value") for each in pod["spec"]["containers"][0]["env"]}


def leader(pods):
    (found,) = (
        pod
        for pod in pods
        if is_ready(pod)
        and label(pod, keys.REPLICA_INDEX) == "0"
        and label(pod, keys.MEMBER_INDEX) in (None, "0")
    )
    return found


async def resolve(space, hostname):
    """The pods that cluster DNS answers with: those that the headless Service selects, ready or not."""
    selector = (await space.get(resource=SERVICES))["spec"]["selector"]
    pods = await space.list(PODS, ",".join(map("=".join, selector.items())))
    return [pod for pod in pods if (pod["spec"]["hostname"], pod["spec"]["subdomain"]) == (hostname, "chat")]


async def reaches_the_leader(space, spelling, pods):
    for pod in filter(is_ready, pods):
        assert uids(await resolve(space, spelling.format(**variables(pod)))) == uids([leader(pods)])
    return True


@pytest.mark.parametrize(
    ("form", "spelling", "group"),
    [
        pytest.param({"stateful": True}, RANK_0, {}, id="stateful"),
        pytest.param({"size": 2}, f"{RANK_0}-0", {"whenUnplaceable": "Hold"}, id="grouped"),
    ],
)
async def test_the_name_passes_from_a_pod_on_a_lost_node(space, fleet, controller, form, spelling, group):
    async with controller(node_grace=0.5):
        old = await space.run(service(role(replicas=2, gpus=8, **form), **group))
        dead = leader(old)
        await space.sandbox.lose_node(node_of(dead))
        await space.delete(name_of(dead), PODS)

        pods = await space.until(
            PODS,
            lambda pods: sum(is_ready(pod) and node_of(pod) != node_of(dead) for pod in pods) == len(old),
        )
        await eventually(lambda: reaches_the_leader(space, spelling, pods))

    async with controller(node_grace=60):
        await space.barrier()
    assert name_of(dead) in map(name_of, await space.pods())
    await reaches_the_leader(space, spelling, pods)
    if "size" in form:
        await reaches_the_leader(space, "{PODSET_NAME}-0", await space.list(PODS, f"{keys.REPLICA_INDEX}=0"))


async def test_a_replacement_shares_the_names_of_peers_that_were_updated_in_place(space, fleet, controller):
    def version(image):
        patched = role(replicas=2, image=image, stateful=True, updateStrategy={"type": "InPlaceIfPossible"})
        return service(patched, strategy={"type": "InPlaceUpdate"})

    async with controller():
        await space.run(version("engine:1"))
        lost = leader(await space.run(version("engine:2")))
        await space.delete(name_of(lost), PODS)

        pods = await space.ready_pods(2, but=uids([lost]))
        await space.settled()

    await reaches_the_leader(space, RANK_0, pods)
