"""What a run prints."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from rich.table import Table

from load_tests.chaos.faults import FAULTS
from load_tests.chaos.room.scenarios import SCENARIOS
from load_tests.chaos.trial import SeedResult


def recovery_table(results: Sequence[SeedResult]) -> Table:
    table = Table("Fault", box=None, pad_edge=False)
    for heading in ("Count", "Median recovery (s)", "Longest (s)"):
        table.add_column(heading, justify="right")
    for kind in FAULTS:
        if times := [seconds for each in results for struck, seconds in each.recoveries if struck == kind]:
            table.add_row(kind, str(len(times)), f"{median(times):.1f}", f"{max(times):.1f}")
    return table


def room_table(results: Sequence[SeedResult]) -> Table:
    table = Table("Scenario", box=None, pad_edge=False)
    for heading in ("Kills", "Moves", "Abandoned", "Preemptions", "Median (s)", "Longest (s)"):
        table.add_column(heading, justify="right")
    for kind in SCENARIOS:
        if rounds := [this for each in results for this in each.room if this.kind == kind]:
            counts, times = sum((each.counts for each in rounds), Counter[str]()), [e.seconds for e in rounds]
            done = (str(counts[name]) for name in ("moves", "abandoned", "preemptions"))
            table.add_row(kind, str(len(rounds)), *done, f"{median(times):.1f}", f"{max(times):.1f}")
    return table


def room_made(results: Sequence[SeedResult]) -> dict[str, int]:
    """How many moves were finished, and how many groups were preempted."""
    rounds = [this for each in results for this in each.room]
    return {name: sum(each.counts[name] for each in rounds) for name in ("moves", "preemptions")}


def totals(results: Sequence[SeedResult], seconds: float) -> str:
    counts = {
        "Seeds": len(results),
        "faults": sum(len(each.recoveries) + len(each.room) for each in results),
        **room_made(results),
        "pods drained": sum(each.drains for each in results),
        "lapsed Leases": sum(each.lapses for each in results),
        "changes judged": sum(each.changes for each in results),
        "writes judged": sum(each.writes for each in results),
        "violations": sum(len(each.violations) for each in results),
        "seconds": round(seconds),
    }
    return "; ".join(f"{name}: {count}" for name, count in counts.items())


def keep_evidence(result: SeedResult) -> Path:
    folder = Path(tempfile.mkdtemp(prefix=f"stormray-chaos-{result.seed}-"))
    for name, text in result.evidence.items():
        (folder / name).write_text(text)
    return folder
