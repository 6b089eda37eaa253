"""The progress deadline, on a virtual clock. Each status is made from the stored one alone."""

import pytest
from msgspec.structs import replace

from reconciler.api.models.statuses import StormServiceStatus
from reconciler.plan.stormservice.status import count_replicas, with_conditions
from reconciler.render.scaler import with_counts
from reconciler.render.service import roleset
from tests.api.builders import SERVICE, document, service
from tests.plan.builders import reported, stamp
from tests.plan.stormservice.test_plan import NEW, OLD, V2, rolesets


def verdicts(*moments):
    """A moment is a time, the RoleSets, and any of `paused`, `frozen` and `refused`. T is past 60 s."""
    status, found = StormServiceStatus(), ""
    for second, text, *flags in moments:
        groups = rolesets(text)
        given = service(V2, replicas=2, progressDeadlineSeconds=60, paused="paused" in flags)
        counts = count_replicas(SERVICE, groups, "old" if "o" in text else "new", "new", 0)
        failure = "quota" * ("refused" in flags)
        status = with_conditions(counts, given, groups, failure, status, stamp(second), "frozen" in flags)
        said = status.condition("Progressing")
        found += "T" if said and (said.status, said.reason) == ("False", "ProgressDeadlineExceeded") else "."
    return found


CASES = {
    "no-progress": ([(0, "oa nb?"), (60, "oa nb?"), (61, "oa nb?")], "..T"),
    "progress-restarts-it": ([(0, "oa nb?"), (50, "oa nb"), (110, "oa nb"), (111, "oa nb")], "...T"),
    "and-ends-the-verdict": ([(0, "oa nb?"), (70, "oa nb?"), (80, "oa nb")], ".T."),
    "a-crash-loop-is-none": ([(0, "oa nb"), (30, "oa nb?"), (59, "oa nb"), (61, "oa nb")], "...T"),
    "a-first-start-counts": ([(0, "na? nb?"), (61, "na? nb?")], ".T"),
    "a-later-failure-does-not": ([(0, "na nb"), (1, "na nb?"), (900, "na nb?")], "..."),
    "a-refusal-does": ([(0, "oa ob", "refused"), (61, "oa ob", "refused")], ".T"),
    **{
        f"{halt}-time-does-not": (
            [
                (0, "oa nb?"),
                (40, "oa nb?", halt),
                (900, "oa nb?", halt),
                (1000, "oa nb?"),
                (1020, "oa nb?"),
                (1021, "oa nb?"),
            ],
            ".....T",
        )
        for halt in ("paused", "frozen")
    },
    "a-clock-set-back": ([(100, "oa nb?"), (0, "oa nb?")], ".."),
}


@pytest.mark.parametrize(("moments", "expected"), CASES.values(), ids=CASES)
def test_when_the_deadline_is_exceeded(moments, expected):
    assert verdicts(*moments) == expected


@pytest.mark.parametrize(
    ("edit", "text", "runs"),
    [
        ({"updateStrategy": {"partition": 1}}, "oa nb? nc nd", True),
        ({"updateStrategy": {}}, "na? nb? nc nd", True),
        ({"replicas": 2}, "oa obx nc ndx", False),
        ({"replicas": 6}, "oa ob nc nd oe? nf?", False),
    ],
)
def test_lowering_a_partition_starts_the_clock_and_scaling_does_not(edit, text, runs):
    status, fields = StormServiceStatus(), {"replicas": 4, "updateStrategy": {"partition": "50%"}}
    for generation, (spec, groups) in enumerate([(fields, "oa ob nc nd"), (fields | edit, text)], 1):
        given, owner = (
            service(V2, progressDeadlineSeconds=60, **spec),
            replace(SERVICE, generation=generation),
        )
        counts = count_replicas(owner, rolesets(groups), "old" if "o" in groups else "new", "new", 0)
        status = with_conditions(counts, given, rolesets(groups), "", status, stamp(0))

    assert (status.progress is not None) is runs


@pytest.mark.parametrize(
    ("moments", "late"),
    [
        pytest.param(
            [(0, 9, "oo?n"), (10, 2, "oo?n"), (50, 2, "oonn"), (100, 2, "o?nn")], False, id="moving"
        ),
        pytest.param([(0, 9, "ooo?"), (10, 2, "ooo?"), (50, 9, "ooo?"), (61, 2, "ooo?")], True, id="stalled"),
    ],
)
def test_a_scaler_neither_hides_progress_nor_passes_for_it(moments, late):
    """A moment is a time, each group's share, and the groups: old, starting or new."""
    status, spec = StormServiceStatus(), V2 | {"roleOptions": {"decode": {"scaler": True}}}
    given = service(spec, replicas=4, progressDeadlineSeconds=60)
    for second, share, text in moments:
        bodies = (roleset(SERVICE, f"g{i}", i, 4, OLD if c == "o" else NEW, OLD) for i, c in enumerate(text))
        groups = [
            reported(document(with_counts(body, {"decode": share})), letter != "?")
            for body, letter in zip(bodies, text, strict=True)
        ]
        counts = count_replicas(SERVICE, groups, "old", "new", 0)
        status = with_conditions(counts, given, groups, "", status, stamp(second))

    assert (status.reason == "ProgressDeadlineExceeded") == late
