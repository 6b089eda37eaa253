"""What a run prints."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from rich.table import Table

from load_tests.chaos.faults import FAULTS
from load_tests.chaos.trial import SeedResult


def recovery_table(results: Sequence[SeedResult]) -> Table:
    table = Table("Fault", box=None, pad_edge=False)
    for heading in ("Count", "Median recovery (s)", "Longest (s)"):
        table.add_column(heading, justify="right")
    for kind in FAULTS:
        if times := [seconds for each in results for struck, seconds in each.recoveries if struck == kind]:
            table.add_row(kind, str(len(times)), f"{median(times):.1f}", f"{max(times):.1f}")
    return table


def totals(results: Sequence[SeedResult], seconds: float) -> str:
    counts = {
        "Seeds": len(results),
        "faults": sum(len(each.recoveries) for each in results),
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
