"""`roles` is a list with a key, so that several writers can share it."""

import pytest

from reconciler.api.crds import definitions
from reconciler.kube.errors import ApiError
from reconciler.kube.install import install_crds
from reconciler.kube.resources import CRDS, OUR_KINDS, STORMSERVICES
from stormray.sandbox import Sandbox
from tests.api.builders import manifest, role, roleset_spec, service_spec
from tests.api.faults import lenient_definitions
from tests.support.shipped import kubectl
from tests.support.waiting import eventually


def written(kind, namespace, *roles, name="chat"):
    group = roleset_spec(*roles)
    return manifest(kind, service_spec(group) if kind == "StormService" else group, name, namespace)


def roles_of(found):
    return found["spec"].get("template", found)["spec"]["roles"]


def autoscaled(image):
    return {key: value for key, value in role(image=image).items() if key != "replicas"}


async def apply(sandbox, body, *flags):
    outcome = await kubectl(sandbox, "apply", "--server-side", "-f", "-", *flags, objects=[body])
    assert outcome.status == 0, outcome.stderr


async def scale(client, kind, namespace, replicas):
    """As AIBrix's autoscaler does: it writes the whole list."""
    found = await client.get(OUR_KINDS[kind], namespace, "chat")
    roles_of(found)[-1]["replicas"] = replicas
    await client.patch(OUR_KINDS[kind], namespace, "chat", {"spec": found["spec"]})


async def counts(client, kind, namespace):
    found = await client.get(OUR_KINDS[kind], namespace, "chat")
    return {each["name"]: each.get("replicas") for each in roles_of(found)}


@pytest.mark.parametrize("flags", [(), ("--force-conflicts",)], ids=["plain", "forced"])
@pytest.mark.parametrize("kind", ["StormService", "RoleSet"])
async def test_applying_a_role_without_a_count_keeps_the_autoscalers(sandbox, client, namespace, kind, flags):
    await apply(sandbox, written(kind, namespace, role("router"), role("prefill"), autoscaled("engine:1")))
    await scale(client, kind, namespace, 5)

    await apply(sandbox, written(kind, namespace, role("prefill", 2), autoscaled("engine:2")), *flags)

    assert await counts(client, kind, namespace) == {"prefill": 2, "decode": 5}


async def test_each_role_needs_a_name_of_its_own(client, namespace):
    with pytest.raises(ApiError, match="Duplicate value"):
        await client.create(STORMSERVICES, written("StormService", namespace, role(), role()))


def without_the_key():
    old = lenient_definitions()[0]
    spec = old["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    del spec["template"]["properties"]["spec"]["properties"]["roles"]["items"]["properties"]["name"][
        "default"
    ]
    return old


@pytest.mark.long
async def test_services_that_were_stored_while_the_list_had_no_key_stay_editable():
    kind, invalid = "StormService", {"twins": [role(), role()], "nameless": [{"replicas": 1}]}

    async def is_refused():
        try:
            await client.create(
                STORMSERVICES, written(kind, "default", role(), role(), name="x"), dry_run=True
            )
        except ApiError:
            return True
        return False

    async with Sandbox() as box:
        client = box.client
        await install_crds(client, [without_the_key()])
        for name, roles in invalid.items():
            await client.create(STORMSERVICES, written(kind, "default", *roles, name=name))
        await apply(box, written(kind, "default", role("prefill"), autoscaled("engine:1")))
        await scale(client, kind, "default", 5)
        await client.apply(CRDS, definitions()[0])
        await eventually(is_refused)

        await apply(
            box, written(kind, "default", role("prefill", 2), autoscaled("engine:2")), "--force-conflicts"
        )
        assert await counts(client, kind, "default") == {"prefill": 2, "decode": 5}
        for name in invalid:
            await client.patch(
                STORMSERVICES, "default", name, {"metadata": {"finalizers": ["example.com/x"]}}
            )
            await client.patch(STORMSERVICES, "default", name, {"status": {"replicas": 1}}, "status")
            await client.patch(STORMSERVICES, "default", name, {"spec": {"replicas": 0}})
            mended = written(kind, "default", role())["spec"]
            assert roles_of(await client.patch(STORMSERVICES, "default", name, {"spec": mended}))[0]["name"]
        await apply(box, written(kind, "default", autoscaled("engine:2")))
        assert await counts(client, kind, "default") == {"decode": 5}
