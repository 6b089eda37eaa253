"""The slim reader of statuses says what the full model says."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.api.models.statuses import Condition, RoleSetStatus, RoleStatus
from reconciler.plan.roleset.status_summary import seconds_between, summary_of
from tests.api.builders import encode
from tests.plan.builders import stamp
from tests.plan.roleset.test_machine import SEEDED

conditions = st.builds(
    Condition,
    type=st.sampled_from(["Ready", "Reconciled", "Placed", "Stranded"]),
    status=st.sampled_from(["True", "False"]),
    reason=st.sampled_from(["", "Starting", "Started", "Resizing"]),
    message=st.sampled_from(["", "generation 7", "generation x"]),
)


@settings(SEEDED, max_examples=200)
@given(st.lists(conditions, max_size=5))
def test_it_agrees_with_the_model(listed):
    counts = RoleStatus(name="decode", replicas=5, ready_replicas=4, updated_replicas=3)
    status = RoleSetStatus(conditions=listed, roles=[counts])

    summary = summary_of(encode(status.to_json()))

    assert summary.ready == status.holds("Ready")
    for field in ("resizing", "has_been_ready", "handled_generation"):
        assert getattr(summary, field) == getattr(status, field)
    assert summary.conditions == {(each.type, status.condition(each.type).status) for each in listed}
    assert summary.placement == getattr(status.condition("Placed"), "reason", None)
    assert summary.stranding == getattr(status.condition("Stranded"), "reason", None)
    for field in RoleStatus.model_fields:
        assert getattr(summary.roles[0], field) == getattr(counts, field)


@pytest.mark.parametrize("encoded", [b"", b"null", b"[]", b'{"conditions": 1}'])
def test_a_status_that_makes_no_sense_reads_as_empty(encoded):
    assert summary_of(encoded) == summary_of(b"{}")


@pytest.mark.parametrize(
    ("earlier", "later", "seconds"),
    [
        (stamp(5), stamp(65), 60),
        (stamp(65), stamp(5), 0),
        (None, stamp(5), 0),
        (stamp(5), "x", 0),
        ("x", "x", 0),
    ],
)
def test_seconds_between(earlier, later, seconds):
    assert seconds_between(earlier, later) == seconds
