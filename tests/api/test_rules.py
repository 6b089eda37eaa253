"""The API server refuses what can never work, and nothing that the controller could run."""

import pytest

from reconciler.api.models import limits
from reconciler.kube.errors import ApiError
from reconciler.kube.resources import OUR_KINDS, STORMSERVICES
from reconciler.render.specs import read_service
from tests.api.builders import encode, manifest, role, roleset_spec, service_spec
from tests.api.faults import GROUPS, SERVICES, selecting
from tests.support.shipped import kubectl

NAMES = [f"{'r' * 60}{number}" for number in range(limits.ROLES)]
LABELS = {f"example.com/key-{number}": "v" * 63 for number in range(2000)}
VALID = {
    "no-roles": service_spec({"roles": []}),
    "bare": {"selector": {}, "template": {}},
    "in": selecting("In", "app", "code", "chat"),
    "not-in": selecting("NotIn", "app", "code"),
    "not-in-nothing": selecting("NotIn"),
    "not-in-absent": selecting("NotIn", "team", "ml"),
    "exists": selecting("Exists"),
    "does-not-exist": selecting("DoesNotExist", "team"),
    "absent-from-no-labels": selecting("DoesNotExist") | {"template": {}},
    "greater": selecting("Gt", "tier", "1") | {"template": {"metadata": {"labels": {"tier": "2"}}}},
    "budgets": service_spec(
        roleset_spec(role(updateStrategy={"maxSurge": 2**31 - 1, "maxUnavailable": "999999999%"})),
        updateStrategy={"maxSurge": 0, "maxUnavailable": "0%", "partition": "150%"},
    ),
    "target": service_spec(scaleTargetRole="decode"),
    "empty-target": service_spec(scaleTargetRole=""),
    "pool": service_spec(mode="Pooled"),
    "empty-pool": service_spec(mode="Pooled", replicas=0),
    "replica-mode": service_spec(mode="Replica", replicas=2),
    "many-labels": {"selector": {"matchLabels": LABELS}, "template": {"metadata": {"labels": LABELS}}},
    "most-roles": service_spec(
        roleset_spec(
            *(role(name, updateStrategy={"maxSurge": "10%"}) for name in NAMES),
            roleOptions={name: {"startsAfter": NAMES[:index]} for index, name in enumerate(NAMES)},
        ),
        scaleTargetRole=NAMES[-1],
    ),
}


async def answer(attempt):
    try:
        await attempt
    except ApiError as error:
        return f"{error.code} {error.message}"
    return "accepted"


@pytest.mark.parametrize("kind", ["StormService", "RoleSet"])
async def test_a_fault_is_refused_in_a_new_object_and_in_an_edit(client, namespace, kind):
    sound, faults = (service_spec(), SERVICES) if kind == "StormService" else (roleset_spec(), GROUPS)
    resource = OUR_KINDS[kind]
    await client.create(resource, manifest(kind, sound, namespace=namespace))
    for name, (spec, said) in faults.items():
        edit = [{"op": "add", "path": "/spec", "value": spec}]
        new = await answer(client.create(resource, manifest(kind, spec, name, namespace), dry_run=True))
        edited = await answer(client.patch(resource, namespace, "chat", edit, kind="json"))
        assert (new[:3], edited[:3]) == ("422", "422"), name
        assert said in new, name
        assert edited.count(said) == new.count(said) <= 1, name


async def test_what_the_controller_can_run_is_accepted(client, namespace):
    for name, spec in VALID.items():
        assert read_service(encode(spec)).budget, name
        await client.create(STORMSERVICES, manifest("StormService", spec, name, namespace))
        await client.patch(STORMSERVICES, namespace, name, {"spec": {"paused": True}})


async def test_a_pool_cannot_be_scaled_out(sandbox, client, namespace):
    await client.create(STORMSERVICES, manifest("StormService", VALID["pool"], namespace=namespace))

    scaled = await kubectl(sandbox, "scale", "-n", namespace, "stormservice/chat", "--replicas=2")

    assert "mode Pooled allows at most 1 replica; scale its roles instead" in scaled.stderr
    assert (await client.get(STORMSERVICES, namespace, "chat"))["spec"]["replicas"] == 1


async def test_scale_answers_one_for_a_service_that_omits_replicas(client, namespace):
    await client.create(STORMSERVICES, manifest("StormService", service_spec(), namespace=namespace))

    assert (await client.get(STORMSERVICES, namespace, "chat", "scale"))["spec"] == {"replicas": 1}


async def test_kubectl_applies_aibrixs_newer_fields(sandbox, client, namespace):
    history = {"type": "Recreate", "replacementScheduling": {"historicalNode": {"mode": "Preferred"}}}
    draining = role(drain={"timeoutSeconds": 30}, updateStrategy=history)
    body = manifest("StormService", service_spec(roleset_spec(draining), mode="Pooled"), namespace=namespace)

    applied = await kubectl(sandbox, "apply", "-f", "-", objects=[body])

    assert (applied.status, applied.stderr) == (0, "")
    stored = (await client.get(STORMSERVICES, namespace, "chat"))["spec"]
    assert (stored["mode"], stored["template"]["spec"]["roles"]) == ("Pooled", [draining])
