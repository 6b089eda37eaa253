"""What a dry run's answer adds to a template's shape."""

import pytest

from reconciler.api.pods.shape import shape_of
from reconciler.plan.admitted import admission_of, admitted


def spread(key, **labels):
    selector = {"matchLabels": {"app": "chat"} | labels}
    return {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}


def spec(*constraints):
    return {"containers": [{"name": "engine"}], "topologySpreadConstraints": list(constraints)}


OWN, ADDED = spread("rack"), spread("zone")


@pytest.mark.parametrize(
    ("stored", "added"),
    [
        pytest.param([OWN, ADDED], [ADDED], id="appended"),
        pytest.param([ADDED, OWN], [ADDED], id="prepended"),
        pytest.param([ADDED], [ADDED], id="in-place-of-its-own"),
        pytest.param([spread("rack", team="a"), OWN], [spread("rack", team="a")], id="on-the-same-key"),
        pytest.param([ADDED, spread("rack", group="one")], [ADDED], id="its-own-with-label-keys-merged"),
    ],
)
def test_a_rule_that_admission_adds_is_planned_for_wherever_it_is_put(stored, added):
    admission = admission_of({"spec": spec(OWN)}, {"spec": spec(*stored)})

    assert admitted(shape_of(spec(OWN)), admission).spread == shape_of(spec(OWN, *added)).spread
