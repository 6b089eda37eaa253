"""What a real API server makes of the CRDs."""

import msgspec
import pytest

from reconciler.api.models.statuses import Condition, PlacementCounts, RoleStatus, StormServiceStatus
from reconciler.kube.errors import ApiError
from reconciler.kube.resources import OUR_KINDS, STORMSERVICES
from tests.api.builders import RACK, manifest, role, roleset_spec, service_spec, template

TWO_STRATEGIES = {"volcanoSchedulingStrategy": {"minMember": 2}, "godelSchedulingStrategy": {"minMember": 2}}
READY = [{"type": "Other", "status": "False"}, {"type": "Ready", "status": "True"}]


def policy(**fields):
    return roleset_spec(topologyPolicy={"scope": "RoleSet", "key": RACK} | fields)


@pytest.fixture
def create(client, namespace):
    return lambda kind, spec, name="chat": client.create(
        OUR_KINDS[kind], manifest(kind, spec, name, namespace)
    )


async def refusal(attempt) -> str:
    with pytest.raises(ApiError) as caught:
        await attempt
    assert caught.value.code == 422
    return caught.value.message


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        pytest.param(
            roleset_spec(topologyPolicy={"key": RACK}), "topologyPolicy.scope: Required", id="no-scope"
        ),
        pytest.param(
            roleset_spec(topologyPolicy={"scope": "Role"}), "topologyPolicy.key: Required", id="no-key"
        ),
        pytest.param(policy(key=""), "topologyPolicy.key: Invalid", id="empty-key"),
        pytest.param(policy(key="my rack"), "topologyPolicy.key: Invalid", id="key-with-space"),
        pytest.param(policy(key="a/b/c"), "topologyPolicy.key: Invalid", id="key-with-two-slashes"),
        pytest.param(policy(key="r" * 64), "topologyPolicy.key: Invalid", id="key-too-long"),
        pytest.param(policy(scope="Cluster"), "topologyPolicy.scope: Unsupported", id="scope"),
        pytest.param(policy(mode="Strict"), "topologyPolicy.mode: Unsupported", id="mode"),
        pytest.param(roleset_spec(pin="Rack"), "pin: Unsupported", id="pin"),
        pytest.param(
            roleset_spec(whenUnplaceable="Wait"), "whenUnplaceable: Unsupported", id="when-unplaceable"
        ),
        pytest.param(roleset_spec(updateStrategy="Random"), "updateStrategy: Unsupported", id="order"),
        pytest.param(
            roleset_spec(roleOptions={"decode": {"recoveryPolicy": "Never"}}),
            "recoveryPolicy: Unsupported",
            id="recovery",
        ),
        pytest.param(
            roleset_spec(role(updateStrategy={"replacementScheduling": {"historicalNode": {"mode": "No"}}})),
            "historicalNode.mode: Unsupported",
            id="history",
        ),
        pytest.param(roleset_spec(role(podGroupSize=101)), "podGroupSize: Invalid", id="group-too-large"),
        pytest.param(roleset_spec(role(upgradeOrder=0)), "upgradeOrder: Invalid", id="upgrade-order"),
        pytest.param(
            roleset_spec(schedulingStrategy=TWO_STRATEGIES),
            "schedulingStrategy: Too many",
            id="two-strategies",
        ),
        pytest.param(
            roleset_spec(role(schedulingStrategy=TWO_STRATEGIES)),
            "roles[0].schedulingStrategy: Too many",
            id="two-strategies-on-a-role",
        ),
    ],
)
async def test_a_bad_group_is_refused_alone_and_in_a_service(create, spec, complaint):
    assert complaint in await refusal(create("RoleSet", spec))
    assert complaint in await refusal(create("StormService", service_spec(spec)))


async def test_required_fields_are_required(create):
    assert "spec.selector: Required" in await refusal(create("StormService", {"template": {}}))
    assert "spec.template: Required" in await refusal(create("PodSet", {"podGroupSize": 2}))
    assert "podGroupSize" in await refusal(create("PodSet", {"podGroupSize": 1, "template": template()}))


async def test_a_service_name_may_have_63_characters(create):
    await create("StormService", service_spec(), "n" * 63)
    assert "at most 63 characters" in await refusal(create("StormService", service_spec(), "n" * 64))


async def test_pod_templates_and_template_labels_are_stored_whole(create):
    metadata = {"labels": {"model": "llama"}, "annotations": {"note": ""}}
    written = template(container={"fromTheFuture": {"a": [1]}}, metadata=metadata, alsoNew=True)
    group = roleset_spec(role(template=written))
    stored = (await create("StormService", service_spec(group)))["spec"]["template"]
    assert stored["metadata"] == {"labels": {"app": "chat"}}
    assert stored["spec"]["roles"][0]["template"] == written
    assert (await create("RoleSet", group))["spec"]["roles"][0]["template"] == written
    assert (await create("PodSet", {"podGroupSize": 2, "template": written}))["spec"]["template"] == written


async def test_status_is_stored_as_written(client, create, namespace):
    await create("StormService", service_spec())
    status = StormServiceStatus(
        collision_count=0,
        role_statuses=[RoleStatus(name="decode", replicas=0)],
        placement=PlacementCounts(held=1),
        conditions=[Condition(type="Ready", status="True", last_update_time="2025-01-01T00:00:00Z")],
    )
    stored = await client.patch(STORMSERVICES, namespace, "chat", {"status": status.to_json()}, "status")
    assert StormServiceStatus.model_validate(stored["status"]) == status


async def test_the_scale_subresource_reads_status_and_sets_replicas(client, create, namespace):
    await create("StormService", service_spec(replicas=2))
    status = {"replicas": 1, "scalingTargetSelector": "storm-service-name=chat", "scaleSelector": "first=yes"}
    await client.patch(STORMSERVICES, namespace, "chat", {"status": status}, "status")
    scale = await client.patch(STORMSERVICES, namespace, "chat", {"spec": {"replicas": 5}}, "scale")
    assert scale["status"] == {"replicas": 1, "selector": "first=yes"}
    assert (await client.get(STORMSERVICES, namespace, "chat"))["spec"]["replicas"] == 5


@pytest.mark.parametrize(
    ("kind", "spec", "status", "want"),
    [
        (
            "StormService",
            service_spec(replicas=2, paused=True),
            {"conditions": READY},
            {
                "Replicas": 2,
                "Ready": "True",
                "Paused": True,
                "ReadyGroups": 0,
                "UpdatedGroups": 0,
                "Reason": None,
            },
        ),
        ("RoleSet", roleset_spec(), {"conditions": READY}, {"Ready": "True", "Placed": None, "Domain": None}),
        (
            "PodSet",
            {"podGroupSize": 2, "template": template()},
            {"readyPods": 1, "totalPods": 2, "phase": "Running"},
            {"ReadyPods": 1, "TotalPods": 2, "Phase": "Running"},
        ),
    ],
    ids=["StormService", "RoleSet", "PodSet"],
)
async def test_printer_columns(client, create, namespace, kind, spec, status, want):
    await create(kind, spec)
    await client.patch(OUR_KINDS[kind], namespace, "chat", {"status": status}, "status")
    accept = {"Accept": "application/json;as=Table;g=meta.k8s.io;v=v1"}
    answer = await client.transport.request("GET", OUR_KINDS[kind].path(namespace), headers=accept)
    table = msgspec.json.decode(answer)
    usual = [column["name"] for column in table["columnDefinitions"] if not column["priority"]]
    assert usual == ["Name", *want, "Age"]
    assert table["rows"][0]["cells"][: len(usual) - 1] == ["chat", *want.values()]
