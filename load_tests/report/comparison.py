"""Whether a later report is worse than an earlier one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from load_tests.report.wording import case_text, setting, sizes_text
from load_tests.results import BASELINES, Case, Figure, MedianRange, Report, Summary, summarise

Verdict = Literal["worse", "unclear", "same", "better"]


@dataclass(frozen=True)
class FigureChange:
    """One figure of one case in both reports, and whether it got worse."""

    case: Case
    name: str
    unit: str
    before: MedianRange
    after: MedianRange
    verdict: Verdict

    @property
    def is_regression(self) -> bool:
        """A baseline that got slower says something of the machine, and nothing of the controller."""
        return self.verdict == "worse" and self.case.contender not in BASELINES


@dataclass(frozen=True)
class Comparison:
    """All that differs between two reports."""

    changes: list[FigureChange]
    # What could not be compared. Any of these fails the comparison.
    gaps: list[str]
    notes: list[str]

    @property
    def regressions(self) -> list[FigureChange]:
        return [change for change in self.changes if change.is_regression]


def compare_reports(before: Report, after: Report, tolerance: float) -> Comparison:
    """`tolerance` is a share of the earlier value."""
    old, new = summarise(before.runs), summarise(after.runs)
    found = Comparison([], [], list(_differences(before, after)))
    for case, summary in old.items():
        if case in new:
            _compare_case(summary, new[case], tolerance, found)
            continue
        others = [
            sizes_text(each.sizes) + " (replayed)" * each.replayed
            for each in new
            if (each.scenario, each.contender) == (case.scenario, case.contender) and each not in old
        ]
        instead = f", which ran it with {'; '.join(others)}" if others else ""
        found.gaps.append(f"{case_text(case)}: missing from the later report{instead}")
    for case, summary in new.items():
        found.gaps.extend(_unfinished(summary, "later"))
        if case not in old:
            found.notes.append(f"{case_text(case)}: only in the later report")
    if not found.gaps and all(change.case.contender in BASELINES for change in found.changes):
        found.gaps.append("the earlier report has no figure of the controller to compare")
    return found


def judge(before: MedianRange, after: MedianRange, kind: Figure, tolerance: float) -> Verdict:
    """A median that moved counts if the ranges are apart, or if it is well outside the earlier range."""
    if kind.better == "higher":
        before, after = _negated(before), _negated(after)

    def slack(value: float) -> float:
        return max(tolerance * abs(value), kind.noise)

    moved = after.median - before.median
    if abs(moved) <= slack(before.median):
        return "same"
    if moved > 0:
        clear = after.low > before.high or after.median - before.high > slack(before.high)
        return "worse" if clear else "unclear"
    clear = after.high < before.low or before.low - after.median > slack(before.low)
    return "better" if clear else "unclear"


def _compare_case(old: Summary, new: Summary, tolerance: float, found: Comparison) -> None:
    title = case_text(old.case)
    found.gaps.extend(_unfinished(old, "earlier"))
    if not old.finished or not new.finished:
        return
    if {run.seed for run in old.finished} != {run.seed for run in new.finished}:
        found.notes.append(f"{title}: the seeds differ")
    before, after, kinds = old.figures, new.figures, new.kinds
    for name, kind in sorted(old.kinds.items()):
        if kind.better == "neither":
            continue
        if name not in kinds:
            found.gaps.append(f"{title}: {name} is missing from the later report")
        elif (kinds[name].unit, kinds[name].better) != (kind.unit, kind.better):
            found.gaps.append(f"{title}: {name} has changed its unit or its direction")
        else:
            verdict = judge(before[name], after[name], kind, tolerance)
            found.changes.append(FigureChange(old.case, name, kind.unit, before[name], after[name], verdict))


def _unfinished(summary: Summary, which: str) -> Iterator[str]:
    if runs := summary.unfinished:
        total, why = len(runs) + len(summary.finished), runs[0].problem or "no reason was recorded"
        yield f"{case_text(summary.case)}: {len(runs)} of {total} {which} runs did not finish ({why})"


def _differences(before: Report, after: Report) -> Iterator[str]:
    old, new = setting(before), setting(after)
    for name in old | new:
        if old.get(name) != new.get(name):
            yield f"{name} changed, from {old.get(name, 'not known')} to {new.get(name, 'not known')}"


def _negated(spread: MedianRange) -> MedianRange:
    return MedianRange(-spread.median, -spread.high, -spread.low, spread.count)
