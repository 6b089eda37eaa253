"""Charts as inline SVG. Titles and legends are the page's, where the browser wraps them."""

import io
import itertools
import warnings
from collections.abc import Iterable

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from load_tests.report.charts import Bars, Chart, Lines, Shares
from load_tests.report.wording import number
from load_tests.results import OURS, MedianRange
from stormray.common.terminal import printable

_COLOURS = {OURS: "#2f6fde", "deployment": "#ee8420", "bare": "#6b7482", "affinity": "#8e4fd0"}
_STATES = {"whole": "#1a9152", "partial": "#d1342f", "unplaced": "#aab1bb"}
_SPARE = ("#0f9b9b", "#d8467f", "#b89a00", "#8d5a35", "#62b6ee", "#a32626", "#123a7a", "#5f9e2f")
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "stormray",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.edgecolor": "#8a93a1",
    "grid.color": "#e3e6eb",
}
_WIDTH, _HEIGHT = 5.2, 2.9
_LONGEST_LABEL = 36
_NUMBERS = FuncFormatter(lambda value, _: f"{value:,.10g}")


def colours_of(chart: Chart) -> dict[str, str]:
    """A contender keeps its colour from plot to plot. Its further series take the spare ones."""
    names = [*chart.series, *(chart.levels if isinstance(chart, Lines) else ())]
    free, spare = _COLOURS | _STATES, itertools.cycle(_SPARE)
    return {name: free.pop(name.replace(",", " ").partition(" ")[0], "") or next(spare) for name in names}


def svg_of(chart: Chart) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        # About glyphs that its fonts lack, and the like. The browser draws the text.
        warnings.simplefilter("ignore", UserWarning)
        figure = Figure((_WIDTH, _HEIGHT), layout="constrained")
        axes, colours = figure.add_subplot(), colours_of(chart)
        if isinstance(chart, Lines):
            _lines(axes, chart, colours)
        elif isinstance(chart, Shares):
            _shares(axes, chart, colours)
        else:
            figure.set_figheight(_bars(axes, chart, colours))
        output = io.StringIO()
        figure.savefig(output, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    text = output.getvalue()
    return text[text.index("<svg") :]


def _whiskers(spreads: Iterable[MedianRange]) -> list[tuple[float, ...]]:
    return list(zip(*((each.median - each.low, each.high - each.median) for each in spreads), strict=True))


def _lines(axes: Axes, chart: Lines, colours: dict[str, str]) -> None:
    for name, points in chart.series.items():
        xs = sorted(points)
        spreads = [points[x] for x in xs]
        medians = [each.median for each in spreads]
        axes.errorbar(xs, medians, _whiskers(spreads), color=colours[name], marker="o", ms=4, capsize=3)
    for name, level in chart.levels.items():
        axes.axhline(level.median, color=colours[name], linestyle="--")
        axes.axhspan(level.low, level.high, color=colours[name], alpha=0.1, linewidth=0)
    ticks = sorted({x for points in chart.series.values() for x in points})
    if len(ticks) > 2 and 0 < ticks[0] < ticks[-1] / 20:
        axes.set_xscale("log")
        axes.minorticks_off()
    axes.set_xticks(ticks)
    axes.xaxis.set_major_formatter(_NUMBERS)
    axes.yaxis.set_major_formatter(_NUMBERS)
    axes.update_datalim([(ticks[0], 0)])
    axes.autoscale_view()
    axes.set_ylim(bottom=min(0, axes.dataLim.y0))
    axes.set(
        xlabel=_label(chart.x_label) + " (log scale)" * (axes.get_xscale() == "log"), ylabel=chart.y_label
    )
    axes.grid(axis="y")


def _shares(axes: Axes, chart: Shares, colours: dict[str, str]) -> None:
    for name, quantiles in chart.series.items():
        axes.plot(quantiles, [step / (len(quantiles) - 1) for step in range(len(quantiles))], colours[name])
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel="seconds", ylabel="of the pods that became Ready", ylim=(0, 1.02))
    axes.set_xlim(left=0)
    axes.grid()


def _bars(axes: Axes, chart: Bars, colours: dict[str, str]) -> float:
    """Returns the height that they need."""
    top, middles = 0.0, []
    for row in chart.rows:
        first, left = top, 0.0
        present = {name: bars[row] for name, bars in chart.series.items() if row in bars}
        for name, spread in present.items():
            axes.barh(top, spread.median, 0.9, left, color=colours[name])
            if chart.stacked:
                left += spread.median
                continue
            if spread.low < spread.high:
                axes.plot([spread.low, spread.high], [top, top], color="#1b2330", linewidth=1)
            _write(axes, number(spread.median), spread.high, top)
            top += 1
        if chart.stacked:
            _write(axes, " / ".join(number(each.median) for each in present.values()), left, top)
            top += 1
        middles.append((first + top - 1) / 2)
        top += 0.5
    axes.set_yticks(middles, [_label(row) for row in chart.rows])
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(_NUMBERS)
    axes.margins(x=0.1)
    axes.set(xlabel=chart.x_label, ylim=(top - 0.7, -0.8))
    axes.grid(axis="x")
    return 0.55 + top * (0.3 if top < 8 else 0.16)


def _write(axes: Axes, text: str, x: float, y: float) -> None:
    axes.annotate(text, (x, y), xytext=(4, 0), textcoords="offset points", va="center", fontsize=8)


def _label(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _LONGEST_LABEL else f"{text[:17]}…{text[-18:]}"
