"""The results of `stormray plan` and `stormray explain`, for a terminal."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from reconciler.api.text import noun, plural
from stormray.common.tables import aligned
from stormray.common.terminal import printable
from stormray.simulate.plan import WorkloadResult
from stormray.simulate.simulator import GroupResult

_MOST = 8


def results_text(results: Sequence[WorkloadResult]) -> str:
    return "\n\n".join("\n".join(map(printable, _lines(each))) for each in results)


def _lines(result: WorkloadResult) -> Iterator[str]:
    fitting, total = sum(group.fits for group in result.groups), len(result.groups)
    summary = f"{fitting} of {plural(total, 'group')} {'fits' if total == 1 else 'fit'}"
    yield f"{result.kind.lower()}/{result.name} in {result.namespace}: {summary if total else 'no groups'}"
    yield from (f"  Note: {note}" for note in result.notes)
    if result.headroom:
        yield f"  Headroom: {result.headroom}"
    if not total:
        return
    runs = [list(run) for _, run in groupby(result.groups, key=_grouping_key)]
    rows = [
        (run[0].name, run[0].placed, str(run[0].pods), str(run[0].gpus), _where(run[0]) or "-")
        for run in runs
    ]
    heading, *lines = aligned([("GROUP", "PLACED", "PODS", "GPUS", "WHERE"), *rows])
    yield f"  {heading}"
    for line, run in zip(lines, runs, strict=True):
        yield f"  {line}"
        yield from (f"      {detail}" for detail in _details(run[0]))
        if len(run) > 1:
            yield f"      the same for {_listed([each.name for each in run[1:]], ', ')}"


def _grouping_key(group: GroupResult) -> object:
    if group.assignments or group.fits or group.move:
        return group.name
    return group.placed, group.message, group.reasons, group.remedy, group.nomination


def _where(group: GroupResult) -> str:
    return " ".join(f"{noun(key)}={_listed(values, ',')}" for key, values in group.domains.items())


def _details(group: GroupResult) -> Iterator[str]:
    roles: dict[str, Counter[str]] = defaultdict(Counter)
    for assignment in group.assignments:
        added = assignment.new and not all(each.new for each in group.assignments)
        roles[f"{assignment.role} (new)" if added else assignment.role][assignment.node] += assignment.pods
    for role, nodes in sorted(roles.items()):
        yield f"{role}: {_listed([node if n == 1 else f'{node} x{n}' for node, n in nodes.items()], ', ')}"
    # "placed in rack r1" would only repeat the row. What follows a semicolon is a caveat.
    if group.reasons:
        yield from group.reasons
    elif not group.fits or group.placed == "Split" or ";" in group.message:
        yield group.message
    if group.nomination:
        yield str(group.nomination)
    yield from (each.message for each in (group.move, group.remedy) if each)
    if group.nearest:
        yield "nearest:"
        rows = [(f"{noun(each.key)} {each.domain}", each.obstacle or "has room") for each in group.nearest]
        yield from (f"  {line}" for line in aligned(rows))


def _listed(values: Sequence[str], comma: str) -> str:
    return comma.join(values[:_MOST]) + (f" and {len(values) - _MOST} more" if len(values) > _MOST else "")
