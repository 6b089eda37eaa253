"""What the real `kubectl get` shows of the four kinds."""

import re

from reconciler.api.keys import OWN_API_VERSION
from reconciler.api.models.statuses import StormServiceStatus
from reconciler.kube.resources import OUR_KINDS, ROLESCALERS, ROLESETS, STORMSERVICES
from tests.api.builders import manifest, roleset_spec, service_spec, template
from tests.support.shipped import kubectl


async def shown(sandbox, namespace, *arguments):
    """The one row, by heading."""
    outcome = await kubectl(sandbox, "get", "-n", namespace, *arguments)
    heading, row = outcome.stdout.splitlines()
    columns = re.finditer(r"\S+ *", heading.ljust(len(row)))
    return {each[0].strip(): row[each.start() : each.end()].strip() for each in columns}


async def test_a_service_shows_its_groups_and_why(sandbox, client, namespace):
    await client.create(
        STORMSERVICES, manifest("StormService", service_spec(replicas=3), namespace=namespace)
    )
    status = StormServiceStatus(reason="Held").to_json()
    status["conditions"] = [{"type": "Ready", "status": "False", "message": "no rack has room"}]
    await client.patch(STORMSERVICES, namespace, "chat", {"status": status}, "status")

    row = await shown(sandbox, namespace, "storm")

    assert list(row.items())[:-1] == [
        ("NAME", "chat"),
        ("REPLICAS", "3"),
        ("READY", "False"),
        ("PAUSED", ""),
        ("READYGROUPS", "0"),
        ("UPDATEDGROUPS", "0"),
        ("REASON", "Held"),
    ]
    status = {"readyReplicas": 2, "updatedReplicas": 1}
    await client.patch(STORMSERVICES, namespace, "chat", {"status": status}, "status")
    wide = await shown(sandbox, namespace, "storm", "-o", "wide")
    assert (wide["READYGROUPS"], wide["UPDATEDGROUPS"], wide["MESSAGE"]) == ("2", "1", "no rack has room")


async def test_a_roleset_shows_how_and_where_it_is_placed(sandbox, client, namespace):
    await client.create(ROLESETS, manifest("RoleSet", roleset_spec(), namespace=namespace))
    status = {"conditions": [{"type": "Placed", "status": "True", "reason": "Planned"}], "domain": "rack=r1"}
    await client.patch(ROLESETS, namespace, "chat", {"status": status}, "status")

    row = await shown(sandbox, namespace, "rset")

    assert (row["PLACED"], row["DOMAIN"]) == ("Planned", "rack=r1")


async def test_the_category_and_the_short_names_cover_every_kind(sandbox, client, namespace):
    specs = service_spec(), roleset_spec(), {"podGroupSize": 2, "template": template()}
    for resource, spec in zip(OUR_KINDS.values(), specs, strict=True):
        await client.create(resource, manifest(resource.kind, spec, namespace=namespace))
    scaler = manifest("RoleScaler", {}, namespace=namespace) | {"apiVersion": OWN_API_VERSION}
    await client.create(ROLESCALERS, scaler)

    for names in ("stormray", "storm,rset,pset,rscaler"):
        outcome = await kubectl(sandbox, "get", "-n", namespace, names, "-o", "name")
        kinds = sorted(line.partition(".")[0] for line in outcome.stdout.splitlines())
        assert (kinds, outcome.stderr) == (["podset", "rolescaler", "roleset", "stormservice"], "")


async def test_a_scaler_shows_why_it_is_short(sandbox, client, namespace):
    scaler = manifest("RoleScaler", {"replicas": 4}, namespace=namespace) | {"apiVersion": OWN_API_VERSION}
    await client.create(ROLESCALERS, scaler)
    short = {"type": "Ready", "status": "False", "reason": "CannotGrow", "message": "rack r1 is full"}
    status = {"replicas": 3, "readyReplicas": 3, "conditions": [short]}
    await client.patch(ROLESCALERS, namespace, "chat", {"status": status}, "status")

    row = await shown(sandbox, namespace, "rscaler", "-o", "wide")

    assert (row["READY"], row["REASON"], row["MESSAGE"]) == ("3", "CannotGrow", "rack r1 is full")
