from collections import Counter

import pytest

from load_tests.chaos.faults import FAULTS
from load_tests.chaos.schedule import schedule
from load_tests.chaos.stage import Pace
from load_tests.chaos.trial import run_trial

# One round, with a fault from every lane.
SHORT = ("freeze-shard", "kill-api-server", "stale-watch", "late-delete")


@pytest.mark.parametrize("alone", [False, True])
def test_a_seed_fixes_a_schedule_in_which_each_fault_strikes_once(alone):
    rounds = schedule(7, FAULTS, alone)
    assert rounds == schedule(7, FAULTS, alone) != schedule(8, FAULTS, alone)
    assert Counter(strike.kind for each in rounds for strike in each.strikes) == Counter(FAULTS.keys())
    assert (max(len(each.strikes) for each in rounds) == 1) is alone


async def test_the_controller_survives_a_short_run():
    # Beside the other lanes, the suite's own short Leases would lapse by themselves.
    pace = Pace(lease=8, watch_timeout=8, patience=240)
    result = await run_trial(1, schedule(1, SHORT), pace, print)
    assert result.violations == [], "".join(text for name, text in result.evidence.items() if ".log" in name)
    assert sorted(kind for kind, _ in result.recoveries) == sorted(SHORT)
    assert result.changes > 0
    assert result.writes > 0
