"""`stormray doctor` on a healthy cluster, beside the running controller. tests/deploy has the faults."""

import json

import pytest

from stormray.sandbox import RACK
from stormray.sandbox.identity import ADMIN
from tests.support.command import stormray
from tests.support.manifests import BY_RACK, service
from tests.support.shipped import NAME, NAMESPACE


@pytest.mark.usefixtures("controller", "fleet")
async def test_the_shipped_installation_is_healthy_and_doctor_changes_nothing(sandbox, space):
    await space.run(service(topologyPolicy=BY_RACK))
    before = len(sandbox.requests(ADMIN))

    flags = "--kubeconfig", sandbox.kubeconfig, "--service-account", f"{NAMESPACE}/{NAME}", "-o", "json"
    outcome = await stormray("doctor", *flags)

    assert (outcome.status, outcome.stderr) == (0, "")
    report = json.loads(outcome.stdout)
    assert [each for each in report["items"] if each["status"] != "ok"] == []
    said = {each["check"]: each["message"] for each in report["items"]}
    assert list(said) == ["kubernetes", "crds", "rights", "topology", "aibrix", "leader", "ray"]
    assert said["topology"] == f"{RACK} divides 8 GPU nodes into 4 domains"
    assert said["leader"].endswith(f"leads all namespaces with the Lease {NAMESPACE}/stormray")
    posted = {each.resource for each in sandbox.requests(ADMIN)[before:] if each.is_write}
    assert posted == {"subjectaccessreviews"}
