"""A fleet that uses every stored key, with each kind of change halted in the middle."""

import asyncio

from load_tests.chaos.proxy import refuse
from reconciler.api import keys
from reconciler.kube.resources import PODS, ROLESETS, Resource
from stormray.sandbox import Topology
from tests.support.evictions import tolerating
from tests.support.manifests import BY_RACK, pod_template, role, roleset, service, three_forms
from tests.support.space import annotation, image_of, is_ready, label, name_of

POD_GROUPS = Resource("scheduling.x-k8s.io/v1alpha1", "podgroups", "PodGroup")
# No gang scheduler runs, so any schema will do.
POD_GROUP_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "podgroups.scheduling.x-k8s.io"},
    "spec": {
        "group": "scheduling.x-k8s.io",
        "scope": "Namespaced",
        "names": {"plural": "podgroups", "kind": "PodGroup"},
        "versions": [
            {
                "name": "v1alpha1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
                },
            }
        ],
    },
}
_SPREAD = [{"key": keys.ZONE}]
# It fits nowhere, so that commands have reasons to give.
TOO_LARGE = service(role(replicas=3, gpus=8), name="large", topologyPolicy=BY_RACK)


def canary(image, **strategy):
    roles = three_forms(1, image=image)
    return service(*roles, name="canary", replicas=3, strategy=strategy, topologyPolicy=BY_RACK)


def pool(image):
    template = pod_template(image, readinessGates=[{"conditionType": keys.IN_PLACE_GATE}])
    patched = role(replicas=3, template=template, updateStrategy={"type": "InPlaceIfPossible"})
    return service(patched, name="pool", strategy={"type": "InPlaceUpdate"})


def rolling(image):
    return service(
        role(image=image), name="rolling", strategy={"maxSurge": 1}, podTemplateGenerationLabel=True
    )


def steady():
    guarded = role(replicas=2, size=2, gpus=1, disruptionTolerance={"maxUnavailable": 1})
    made = service(
        role("prefill", 2, stateful=True),
        guarded,
        name="steady",
        topologyPolicy={"scope": "StormService", "key": keys.ZONE, "mode": "Required"},
        roleOptions={"decode": {"recoveryPolicy": "Recreate"}},
    )
    return [made, tolerating(service(name="frozen", replicas=2), 1)]


def of(name):
    return f"{keys.SERVICE_NAME}={name}"


async def leave_behind(space, name):
    """A RoleSet and its pod as another controller would have left them."""
    manifest = roleset(name=name)
    manifest["metadata"]["finalizers"] = [keys.FINALIZERS["RoleSet"]]
    made = await space.create(ROLESETS, manifest)
    owner = {key: made[key] for key in ("apiVersion", "kind")} | {
        "name": name,
        "uid": made["metadata"]["uid"],
    }
    labels = {keys.ROLESET_NAME: name, keys.ROLE_NAME: "decode", keys.TEMPLATE_HASH: "theirs"}
    metadata = {"name": f"{name}-0", "labels": labels, "ownerReferences": [owner | {"controller": True}]}
    await space.create(PODS, pod_template() | {"metadata": metadata})


async def prepare(space, proxy):
    """What is there before the release starts. Through `proxy`, it never finishes one adoption."""
    await space.sandbox.add_nodes(Topology(1, 1, 2).build())
    for name in ("adopted", "half-adopted"):
        await leave_behind(space, name)
    ending = f'"{keys.ADOPTED}":null'.encode()
    proxy.inject(
        refuse(422),
        "patch",
        "rolesets",
        lambda each: each.request.path.endswith("/half-adopted") and ending in each.body,
        times=None,
    )


async def build(space, release):
    """Returns the kubelet's rules that halt the update in place, and those that halt the replacements."""
    sandbox, kubelet = space.sandbox, space.sandbox.kubelet
    gang = {"coschedulingSchedulingStrategy": {"minMember": 1}}
    skewed = [
        service(role(gpus=1), name=name, replicas=2, spreadPolicy=_SPREAD) for name in ("moving", "skewed")
    ]
    first = [canary("engine:1"), pool("engine:1"), rolling("engine:1"), *steady(), *skewed]
    await asyncio.gather(*map(space.run, [*first, roleset(name="gang", schedulingStrategy=gang)]))
    await space.settled("adopted", ROLESETS)
    await space.run(canary("engine:2", partition=2))
    await space.apply(TOO_LARGE)
    await space.says("Progressing", "nvidia.com/gpu", "large")

    patching = kubelet.keep_unready(lambda pod: _is_new(pod, "pool"))
    replacing = kubelet.keep_unready(
        lambda pod: (
            _is_new(pod, "rolling")
            or (label(pod, keys.SERVICE_NAME) == "moving" and pod["spec"]["nodeName"].startswith("z2"))
        )
    )
    await space.apply(pool("engine:2"))
    await space.until(PODS, lambda pods: any(annotation(pod, keys.IN_PLACE_PENDING) for pod in pods))

    (old,) = await space.list(ROLESETS, of("rolling"))
    await space.apply(rolling("engine:2"))
    await space.until(ROLESETS, lambda found: any(annotation(each, keys.OUTGOING) for each in found))
    # A pod that is born in an outgoing RoleSet is marked for removal.
    grown = [{"op": "replace", "path": "/spec/roles/0/replicas", "value": 2}]
    await space.patch(grown, name_of(old), ROLESETS, kind="json")
    await space.patch({"metadata": {"labels": {keys.FROZEN: "true"}}}, "frozen")

    await sandbox.add_nodes(Topology(2, 1, 2).build()[2:])
    asked = await release.command(sandbox, "rebalance", "moving")
    assert asked.status == 0, asked
    await space.says("Rebalancing", "Moving", "moving")
    for name in ("moving", "rolling"):
        await space.until(PODS, lambda pods: (len(pods), sum(map(is_ready, pods))) == (3, 2), of(name))
    return patching, replacing


def _is_new(pod, name):
    return (label(pod, keys.SERVICE_NAME), image_of(pod)) == (name, "engine:2")
