from collections import Counter

import pytest

from load_tests.chaos.environment import ChaosTiming
from load_tests.chaos.faults import FAULTS
from load_tests.chaos.schedule import schedule
from load_tests.chaos.trial import run_trial
from load_tests.chaos.webhook import MIRROR

# One round, with a fault from every lane.
SHORT = ("freeze-shard", "kill-api-server", "stale-watch", "late-delete", "flap-pods")


@pytest.mark.parametrize("alone", [False, True])
def test_a_seed_fixes_a_schedule_in_which_each_fault_strikes_once(alone):
    rounds = schedule(7, FAULTS, alone)
    assert rounds == schedule(7, FAULTS, alone) != schedule(8, FAULTS, alone)
    assert Counter(scheduled.kind for each in rounds for scheduled in each.faults) == Counter(FAULTS.keys())
    assert (max(len(each.faults) for each in rounds) == 1) is alone


def test_the_workload_edits_rollouts_under_way_and_ends_every_stall():
    rounds = [each for seed in range(1, 11) for each in schedule(seed, FAULTS)[1:]]
    assert {edit.verb for each in rounds for edit in each.late_edits} >= {
        "roll",
        "canary",
        "partition",
        "break",
    }
    for each in rounds:
        assert each.late_edits[0].service.name in {edit.service.name for edit in each.edits}
        last = {edit.service.name: edit for edit in each.edits + each.late_edits + each.fixes}
        assert not [edit for edit in last.values() if edit.service.broken and edit.verb != "delete"]


@pytest.mark.parametrize("seed", range(1, 11))
def test_every_seed_has_the_fields_for_traffic_and_scales_a_role_in_each_round(seed):
    first, *rounds = schedule(seed, FAULTS)
    manifests = str([edit.service.manifest() for edit in first.edits])
    for field in (
        *("drain", "RecreateReplica", "RecreateGroup", "TerminationStarted"),
        *("replacementScheduling", "scaler", "mode': 'Replica", "scaleTargetRole"),
    ):
        assert f"'{field}'" in manifests
    assert all(each.late_edits[-1].count for each in rounds)


@pytest.mark.long
@pytest.mark.parametrize(
    "faults",
    [
        pytest.param(SHORT, id="every-lane"),
        pytest.param(("stalled-rollout", "overtaken-rollout"), id="rollouts"),
    ],
)
async def test_the_controller_survives_a_short_run(faults):
    # Beside the other lanes, the suite's own short Leases would lapse by themselves.
    timing = ChaosTiming(lease=8, watch_timeout=8, timeout=240)
    result = await run_trial(1, schedule(1, faults), timing, print)
    assert result.violations == [], "".join(text for name, text in result.evidence.items() if ".log" in name)
    assert sorted(kind for kind, _ in result.recoveries) == sorted(faults)
    assert result.changes > 0
    assert result.writes > 0
    assert result.drains > 0
    assert MIRROR in result.evidence["objects.jsonl"]
