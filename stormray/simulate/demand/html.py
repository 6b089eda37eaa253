"""A replay's outcome as one HTML page that loads nothing and runs no script."""

import math
from collections.abc import Iterator, Sequence
from html import escape
from importlib import resources
from typing import NamedTuple

from stormray.common.terminal import printable
from stormray.simulate.demand.outcome import Outcome, Waits
from stormray.simulate.demand.text import (
    duration,
    figures_of,
    scope_of,
    service_table,
    size_table,
    worst_first,
)

_TICKS = (1, 5, 15, 60, 300, 900, 3600, 3 * 3600, 6 * 3600, *(86_400 * days for days in (1, 2, 7, 30, 100)))
_MOST_TICKS = 8
# Moves and preemptions are added up into about this many bars.
_BARS = 170


class _Series(NamedTuple):
    name: str
    # Its class in the style sheet.
    style: str
    values: Sequence[float]


def page_of(outcome: Outcome) -> str:
    style = resources.files(__package__).joinpath("page.css").read_text()
    figures = (
        f"<div>{name}<b>{value}</b><small>{note}</small></div>" for name, value, note in figures_of(outcome)
    )
    services = worst_first(outcome)
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Stormray simulation</title>
<style>{style}</style>
</head>
<body>
<header><h1>Simulation <small>{scope_of(outcome)}</small></h1></header>
<main>
{"".join(f'<p class="note">Note: {_text(each)}</p>' for each in outcome.notes)}
<div class="figures">{"".join(figures)}</div>
{"".join(_plots(outcome))}
{_table("Waits by size", size_table(outcome), outcome.sizes)}
{_table("Waits by service", service_table(services), services)}
</main>
</body>
</html>
"""


def _plots(outcome: Outcome) -> Iterator[str]:
    times = outcome.allocation
    starts = [each.seconds - times[0].seconds for each in times]
    yield _plot(
        "Allocation <small>GPUs</small>",
        starts,
        outcome.seconds,
        _Series("Allocated", "allocated", [each.allocated_gpus for each in times]),
        _Series("Wanted", "wanted line", [each.wanted_gpus for each in times]),
        _Series("Fleet", "fleet line", [each.fleet_gpus for each in times]),
    )
    yield _plot(
        "Waiting <small>GPUs of wanted groups without a place</small>",
        starts,
        outcome.seconds,
        _Series("While demand exceeds the fleet", "waiting", [each.waiting_gpus for each in times]),
        _Series("Avoidable", "avoidable", [each.avoidable_gpus for each in times]),
    )
    if outcome.moves or outcome.preemptions:
        width = math.ceil(len(times) / _BARS)
        bars = [times[at : at + width] for at in range(0, len(times), width)]
        yield _plot(
            f"Moves and preemptions <small>groups in {duration([*starts, outcome.seconds][width])}</small>",
            starts[::width],
            outcome.seconds,
            _Series(
                "Preemptions", "preemptions", [sum(e.moves + e.preemptions for e in bar) for bar in bars]
            ),
            _Series("Moves", "moves", [sum(each.moves for each in bar) for bar in bars]),
        )


def _plot(title: str, starts: Sequence[float], end: float, *series: _Series) -> str:
    """Steps over time, each series in front of the one before. The labels are HTML, so they never stretch."""
    highest = max(1, *(max(each.values) for each in series))
    rounds = (factor * 10**power for power in range(20) for factor in (1, 2, 5))
    rise = next(each for each in rounds if highest <= 5 * each)
    top = rise * math.ceil(highest / rise)
    run = next((each for each in _TICKS if end <= _MOST_TICKS * each), _TICKS[-1])
    unit, size = next(each for each in (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1)) if run >= each[1])
    labels = [f'<span class="y" style="bottom:{y / top:.2%}">{y:,}</span>' for y in range(0, top + 1, rise)]
    labels += [
        f'<span class="x" style="left:{x / end:.2%}">{x // size} {unit}</span>'
        for x in range(0, int(end) + 1, run)
    ]
    grid = "".join(f"M0 {100 * y / top:.1f}H1000" for y in range(0, top + 1, rise))
    paths = [f'<path class="grid line" d="{grid}"/>']
    for each in series:
        steps = "".join(
            f"V{100 - 100 * value / top:.1f}H{1000 * until / end:.1f}"
            for value, until in zip(each.values, (*starts[1:], end), strict=True)
        )
        outline = f"M0 {100 - 100 * each.values[0] / top:.1f}{steps}" if "line" in each.style else ""
        paths.append(f'<path class="{each.style}" d="{outline or f"M0 100{steps}V100Z"}"/>')
    drawing = f'<svg viewBox="0 0 1000 100" preserveAspectRatio="none">{"".join(paths)}</svg>'
    return _card(title, series, f'<div class="plot">{drawing}{"".join(labels)}</div>')


def _table(title: str, table: Sequence[Sequence[str]], waits: Sequence[Waits]) -> str:
    """Each row ends in a bar of its avoidable GPU-hours."""
    most = max(0.01, *(each.avoidable_gpu_hours for each in waits))
    rows = [f"<tr>{''.join(f'<th>{cell}</th>' for cell in table[0])}<th></th></tr>"]
    for cells, each in zip(table[1:], waits, strict=True):
        share = each.avoidable_gpu_hours / most
        bar = f'<td class="bar"><i class="avoidable" style="width:{share:.1%}"></i></td>'
        rows.append(f"<tr>{''.join(f'<td>{_text(cell)}</td>' for cell in cells)}{bar}</tr>")
    legend = [_Series("Avoidable GPU-hours", "avoidable", ())]
    return _card(title, legend, f'<div class="rows"><table>{"".join(rows)}</table></div>')


def _card(title: str, series: Sequence[_Series], body: str) -> str:
    legend = "".join(f'<span><i class="{each.style}"></i>{each.name}</span>' for each in series)
    return f'<section><div class="title"><h2>{title}</h2>{legend}</div>{body}</section>\n'


def _text(text: str) -> str:
    return escape(printable(text))
