"""What does and does not change a hash."""

import pytest

from reconciler.kube.resources import PODS, Resource
from reconciler.render.canonical import canonical_pod_template, imageless_hash, role_hash
from tests.api.builders import RACK, role, roleset_spec, service, template
from tests.render.samples import RICH

POD_TEMPLATES = Resource("v1", "podtemplates", "PodTemplate")


def container(image="engine:v1", **fields):
    return template(image, fields)


def volume(**source):
    return template(volumes=[{"name": "v", **source}])


def spread(**fields):
    return template(topologySpreadConstraints=[{"topologyKey": RACK, **fields}])


def claim(**fields):
    return volume(ephemeral={"volumeClaimTemplate": {"spec": {"accessModes": ["ReadWriteOnce"], **fields}}})


def limits(**amounts):
    return container(resources={"limits": amounts})


SAME = {
    "key-order": (template(hostPID=True, hostIPC=True), template(hostIPC=True, hostPID=True)),
    "nulls": (template(), template(container={"env": None}, metadata={"labels": {"a": None}}, affinity=None)),
    "empties": (template(), template(container={"args": [], "resources": {"limits": {}}}, nodeName="")),
    "inert-metadata": (template(), template(metadata={"name": "a", "namespace": "b", "labels": {}})),
    "protocol": (
        container(ports=[{"containerPort": 80}]),
        container(ports=[{"containerPort": 80, "protocol": "TCP"}]),
    ),
    "pull-policy": (container(), container(imagePullPolicy="IfNotPresent")),
    "pull-policy-untagged": (container("host:5000/e"), container("host:5000/e", imagePullPolicy="Always")),
    "millicores": (limits(cpu="1000m"), limits(cpu=1)),
    "fraction": (limits(cpu="500m"), limits(cpu=0.5)),
    "binary-units": (limits(memory="1Gi"), limits(memory="1024Mi")),
    "size-limit": (volume(emptyDir={"sizeLimit": "1Gi"}), volume(emptyDir={"sizeLimit": "1024Mi"})),
    "requests-implied": (
        limits(cpu=1),
        container(resources={"limits": {"cpu": 1}, "requests": {"cpu": "1000m"}}),
    ),
    "whole-float": (template(activeDeadlineSeconds=60), template(activeDeadlineSeconds=60.0)),
}
DIFFERENT = {
    "image": (template("engine:v1"), template("engine:v2")),
    "empty-dir": (volume(), volume(emptyDir={})),
    "empty-label-selector": (spread(), spread(labelSelector={})),
    "empty-storage-class": (claim(), claim(storageClassName="")),
    "empty-label-value": (template(), template(metadata={"labels": {"a": ""}})),
    "empty-node-selector-value": (template(), template(nodeSelector={"gpu": ""})),
    "empty-argument": (container(args=["a"]), container(args=["a", ""])),
    "argument-order": (container(args=["a", "b"]), container(args=["b", "a"])),
    "text-like-a-quantity": (container(args=["1000m"]), container(args=["1"])),
    "false": (template(), template(automountServiceAccountToken=False)),
    "zero": (template(), template(securityContext={"runAsUser": 0})),
    "no-grace": (template(), template(terminationGracePeriodSeconds=0)),
    "pull-policy": (container(), container(imagePullPolicy="Always")),
    "decimal-units": (limits(memory="1Gi"), limits(memory="1G")),
    "lower-request": (limits(cpu=2), container(resources={"limits": {"cpu": 2}, "requests": {"cpu": 1}})),
    "unknown-field": (template(), template(fromTheFuture=1)),
}


@pytest.mark.parametrize(("one", "other"), SAME.values(), ids=SAME)
def test_spelling_makes_no_difference(one, other):
    assert role_hash(one) == role_hash(other)


@pytest.mark.parametrize(("one", "other"), DIFFERENT.values(), ids=DIFFERENT)
def test_meaning_does(one, other):
    assert role_hash(one) != role_hash(other)


def test_a_group_size_is_part_of_the_hash():
    assert len({role_hash(template(), size) for size in (1, 2, 3)}) == 3


def test_the_imageless_hash_ignores_only_regular_containers_images():
    def with_init(image, init):
        return imageless_hash(template(image, initContainers=[{"name": "fetch", "image": init}]))

    assert with_init("engine:v1", "fetch:v1") == with_init("engine:latest", "fetch:v1")
    assert with_init("engine:v1", "fetch:v1") != with_init("engine:v1", "fetch:v2")


async def test_what_the_server_defaults_in_a_template_makes_no_difference(client, namespace):
    body = {"metadata": {"name": "rich", "namespace": namespace}, "template": RICH}
    defaulted = (await client.create(POD_TEMPLATES, body, dry_run=True, strict=True))["template"]
    assert defaulted["spec"]["dnsPolicy"] == "ClusterFirst"
    assert canonical_pod_template(defaulted) == canonical_pod_template(RICH)


async def test_what_the_server_defaults_in_a_pod_makes_no_difference(client, namespace):
    body = {"metadata": {"name": "rich", "namespace": namespace}, "spec": RICH["spec"]}
    spec = (await client.create(PODS, body, dry_run=True, strict=True))["spec"]
    assert spec["containers"][0]["resources"]["requests"]["nvidia.com/gpu"] == "8"
    # Admission plugins add these from the cluster's own settings, so they are no fixed defaults.
    admitted = dict.fromkeys(("priority", "preemptionPolicy", "tolerations", "serviceAccount"))
    assert canonical_pod_template({"spec": spec | admitted}) == canonical_pod_template({"spec": RICH["spec"]})


@pytest.mark.parametrize(
    ("group", "new_revision", "replaces"),
    [
        pytest.param(roleset_spec(updateStrategy="Sequential"), False, False, id="stored-default"),
        pytest.param(
            roleset_spec(role(podGroupSize=1, stateful=False, updateStrategy={"type": "Recreate"})),
            False,
            False,
            id="role-defaults",
        ),
        pytest.param(roleset_spec(role(replicas=5)), True, False, id="replicas"),
        pytest.param(roleset_spec(role(updateStrategy={"maxSurge": 1})), True, False, id="budget"),
        pytest.param(
            roleset_spec(role(disruptionTolerance={"maxUnavailable": 1})), True, False, id="tolerance"
        ),
        pytest.param(roleset_spec(topologyPolicy={"scope": "Role", "key": RACK}), True, False, id="policy"),
        pytest.param(roleset_spec(pin="None", whenUnplaceable="Hold"), True, False, id="our-fields"),
        pytest.param(
            roleset_spec(roleOptions={"decode": {"recoveryPolicy": "Recreate"}}), True, False, id="options"
        ),
        pytest.param(roleset_spec(role(image="engine:v2")), True, True, id="image"),
        pytest.param(roleset_spec(role(podGroupSize=2)), True, True, id="group-size"),
        pytest.param(roleset_spec(role(stateful=True)), True, True, id="stateful"),
        pytest.param(roleset_spec(role(), role("prefill")), True, True, id="new-role"),
        pytest.param(
            roleset_spec(schedulingStrategy={"volcanoSchedulingStrategy": {}}), True, True, id="bare-gang"
        ),
    ],
)
def test_which_edits_are_revisions_and_which_replace_rolesets(group, new_revision, replaces):
    before, after = service().template, service(group).template
    assert (after.identity != before.identity, after.replacing != before.replacing) == (
        new_revision,
        replaces,
    )
