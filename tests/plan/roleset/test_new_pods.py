"""The nodes that a new pod prefers."""

import json

import pytest
from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.pods.spec import PREFERRED
from reconciler.plan.roleset.new_pods import PodFinisher
from reconciler.plan.roleset.snapshot import ObservedRoleSet
from tests.api.builders import ROLESET, valid_spec
from tests.plan.builders import pod_body, snapshot
from tests.support.manifests import role

ENGINE = role(updateStrategy={"replacementScheduling": {"historicalNode": {"mode": "Preferred"}}})
NODES = ["n1", f"n2.{'long.' * 12}example.com"]


@pytest.mark.parametrize(
    ("key", "record"),
    [
        (keys.NODE_HISTORY, {"roles": {"decode": NODES}}),
        (keys.RECREATIONS, {"decode": {"count": 1, "at": 1000, "nodes": {"decode": NODES}}}),
    ],
)
def test_a_name_that_cannot_be_a_label_value_is_not_preferred(key, record):
    roleset, spec = replace(ROLESET, annotations={key: json.dumps(record)}), valid_spec(ENGINE)
    finisher = PodFinisher(ObservedRoleSet(roleset, spec, snapshot(), planned=False), (), {})

    made = finisher.finish(spec.roles["decode"], pod_body(ENGINE, "a"))

    [term] = made["spec"]["affinity"]["nodeAffinity"][PREFERRED]
    assert term["preference"]["matchExpressions"][0]["values"] == ["n1"]
