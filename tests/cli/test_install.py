"""The warning about webhooks that would drop our fields."""

import pytest

from load_tests.chaos.proxy import FaultProxy, refuse
from reconciler.api.keys import GROUP
from stormray.common.aibrix_webhook import WEBHOOKS
from tests.cli.forked import stormray

RULES = {
    "exact": {},
    "wildcard": {"apiGroups": ["*"], "resources": ["*"], "operations": ["*"]},
    "other-kind": {"resources": ["rayclusterfleets"]},
    "other-group": {"apiGroups": ["example.com"]},
    "status": {"resources": ["stormservices/status"]},
    "deletes": {"operations": ["DELETE"]},
    "cluster": {"resources": ["*"], "scope": "Cluster"},
}


@pytest.fixture
async def webhooks(client):
    rule = {
        "apiGroups": [GROUP],
        "apiVersions": ["*"],
        "resources": ["stormservices"],
        "operations": ["UPDATE"],
    }
    hooks = [
        {
            "name": f"{name}.example.com",
            "rules": [rule | change],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"service": {"namespace": "default", "name": "absent"}},
            # So that the API server never calls it.
            "matchConditions": [{"name": "never", "expression": "false"}],
        }
        for name, change in RULES.items()
    ]
    await client.create(WEBHOOKS, {"metadata": {"name": "aibrix"}, "webhooks": hooks}, strict=True)
    yield
    await client.delete(WEBHOOKS, None, "aibrix")


@pytest.mark.usefixtures("webhooks")
async def test_only_webhooks_that_mutate_stormservices_are_named(sandbox):
    outcome = await stormray("install", "--kubeconfig", sandbox.kubeconfig)
    assert (outcome.status, outcome.stdout.count("established")) == (0, 4)
    assert [line.split()[:3] for line in outcome.stderr.splitlines()] == [
        ["warning:", "webhook", "exact.example.com"],
        ["warning:", "webhook", "wildcard.example.com"],
    ]


async def test_it_succeeds_without_the_right_to_list_webhooks(sandbox):
    async with FaultProxy(sandbox) as proxy:
        proxy.inject(refuse(403), resource=WEBHOOKS.plural)
        outcome = await stormray("install", "--kubeconfig", proxy.kubeconfig)
    assert (outcome.status, outcome.stdout.count("established")) == (0, 4)
    assert outcome.stderr.startswith("warning: could not look for a webhook")
