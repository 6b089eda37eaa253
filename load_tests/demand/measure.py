"""One excerpt, played live and then simulated, as runs of a report."""

import asyncio
from dataclasses import dataclass, replace

from load_tests.demand.agreement import UNITS, Tolerance, figures_of, tolerance_of
from load_tests.demand.excerpt import Excerpt
from load_tests.demand.live import LiveOutcome, LiveRun
from load_tests.demand.simulated import simulate
from load_tests.demand.tally import Tally, Terms
from load_tests.harness.progress import ProgressDisplay
from load_tests.report.wording import number
from load_tests.results import OURS, Figure, Run
from load_tests.targets.target import alongside
from reconciler.api.errors import StormrayError
from reconciler.api.text import plural
from stormray.common.tables import aligned

SCENARIO = "demand"
# How often the simulator is run to find its own spread, and how late it then hears of a change at most.
SHUFFLES = 20
LAG_SECONDS = 2.0


@dataclass(frozen=True)
class Measurement:
    """Both outcomes, and how far the live one may stray."""

    live: Tally
    simulated: Tally
    # With the history's own clock. It shows what compression changes, and is not judged.
    uncompressed: Tally
    tolerance: Tolerance

    def disagreements(self) -> list[str]:
        live, low, high = figures_of(self.live, self.simulated), self.tolerance.low, self.tolerance.high
        return [
            f"{name} is {number(live[name])}, outside {number(low[name])} to {number(high[name])}"
            for name in self.tolerance.exceeded(live)
        ]


async def play(excerpt: Excerpt, terms: Terms, timeout: float) -> LiveOutcome:
    run = LiveRun(excerpt, terms)
    try:
        async with alongside(ProgressDisplay(1).follow(lambda: run.state)), asyncio.timeout(timeout):
            return await run.run()
    except TimeoutError:
        raise StormrayError(f"the run did not finish in {timeout:g} s; it was at: {run.state}") from None


def compare(excerpt: Excerpt, terms: Terms, live: LiveOutcome) -> Measurement:
    simulated = simulate(excerpt, terms, live.start)
    shuffled = [simulate(excerpt, terms, live.start, LAG_SECONDS, seed) for seed in range(SHUFFLES)]
    largest = max(each.gpus for each in excerpt.services.values())
    uncompressed = simulate(excerpt, replace(terms, speed=1), live.start)
    return Measurement(live.tally, simulated, uncompressed, tolerance_of(simulated, shuffled, largest))


def runs_of(measured: Measurement, excerpt: Excerpt, seed: int) -> list[Run]:
    sizes = {"services": len(excerpt.services), "nodes": len(excerpt.nodes), "steps": excerpt.steps}
    tallies = {OURS: measured.live, "simulate": measured.simulated, "uncompressed": measured.uncompressed}
    columns = {name: figures_of(tally, measured.simulated) for name, tally in tallies.items()}
    columns |= {"tolerance from": measured.tolerance.low, "tolerance to": measured.tolerance.high}
    return [
        Run(
            scenario=SCENARIO, contender=name, seed=seed, sizes=sizes, finished=True, figures=_figures(values)
        )
        for name, values in columns.items()
    ]


def steps_text(measured: Measurement) -> str:
    """The steps at whose end the two sides have not placed the same GPUs."""
    pairs = list(zip(measured.live.placed_gpus, measured.simulated.placed_gpus, strict=True))
    rows = [(str(step), f"{a:g}", f"{b:g}") for step, (a, b) in enumerate(pairs, 1) if round(a) != round(b)]
    same = f"The placed GPUs are the same after {len(pairs) - len(rows)} of {plural(len(pairs), 'step')}."
    return "\n".join([same, *(f"  {line}" for line in aligned([("step", OURS, "simulate"), *rows]) if rows)])


def _figures(values: dict[str, float]) -> dict[str, Figure]:
    # They depend on the order of events, so `compare` is not to call a change in them a regression.
    return {name: Figure(value, UNITS[name], "neither") for name, value in values.items()}
