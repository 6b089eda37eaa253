"""Updates in place while an admission webhook moves every image to a mirror."""

from load_tests.chaos.webhook import MIRROR, MIRRORED, mirroring
from reconciler.api import keys
from reconciler.kube.resources import PODS
from tests.support.manifests import pod_template, role, roleset
from tests.support.space import image_of, uids
from tests.support.waiting import eventually


def version(image):
    def patched(name, **spec):
        template = pod_template(image, labels=MIRRORED, **spec)
        template["spec"]["containers"].append({"name": "helper", "image": "helper:1"})
        return role(name, 2, template=template, updateStrategy={"type": "InPlaceIfPossible"})

    return roleset(patched("plain"), patched("gated", readinessGates=[{"conditionType": keys.IN_PLACE_GATE}]))


async def test_one_of_two_containers_is_updated_in_place(space, fleet):
    async def is_rewriting():
        probe = pod_template() | {"metadata": {"name": "probe", "namespace": space.name, "labels": MIRRORED}}
        return image_of(await space.client.create(PODS, probe, dry_run=True)).startswith(MIRROR)

    async with mirroring(space.sandbox):
        await eventually(is_rewriting)
        old = await space.run(version("engine:1"))

        new = await space.run(version("engine:2"))

    assert uids(new) == uids(old)
    for pod in new:
        restarts = {each["name"]: each["restartCount"] for each in pod["status"]["containerStatuses"]}
        assert (image_of(pod), restarts) == (f"{MIRROR}engine:2", {"main": 1, "helper": 0})
