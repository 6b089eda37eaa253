"""A replay's outcome as text, and the tables that its page shares."""

from collections.abc import Sequence

from reconciler.api.text import plural
from stormray.common.tables import aligned
from stormray.simulate.demand.outcome import Outcome, ServiceWaits, Waits

_SERVICES = 10
_COLUMNS = (
    "Starts",
    "Waits",
    "Mean wait",
    "Longest",
    "Waiting GPU-h",
    "Avoidable GPU-h",
    "Moves",
    "Preemptions",
)
_UNITS = (("d", 86_400), ("h", 3600), ("min", 60))


def outcome_text(outcome: Outcome) -> str:
    waited = [each for each in worst_first(outcome) if each.waits or each.moves or each.preemptions]
    lines = [f"Replayed {scope_of(outcome)}.", ""]
    lines += aligned([(f"{name}:", f"{value} {note}") for name, value, note in figures_of(outcome)])
    for table in (size_table(outcome), *([service_table(waited[:_SERVICES])] if waited else ())):
        lines += ["", *aligned([[each.upper() for each in table[0]], *table[1:]])]
    if len(waited) > _SERVICES:
        lines.append(f"and {len(waited) - _SERVICES} more; -o json and --html have all")
    return "\n".join(lines)


def scope_of(outcome: Outcome) -> str:
    services = plural(len(outcome.services), "service")
    return f"{duration(outcome.seconds)} of {services} on {outcome.fleet_gpus:,} GPUs"


def figures_of(outcome: Outcome) -> list[tuple[str, str, str]]:
    """Each headline figure's name, its value, and what to say after that."""
    moves = f"for {outcome.moves / max(outcome.starts, 1):.1%} of starts"
    moves += f", {outcome.abandoned_moves:,} given up" if outcome.abandoned_moves else ""
    pods = f", and {plural(outcome.preempted_pods, 'pod')} by kube-scheduler" * bool(outcome.preempted_pods)
    return [
        (
            "Avoidable GPU-hours",
            f"{outcome.avoidable_gpu_hours:,.0f}",
            "while the fleet could hold all demand",
        ),
        (
            "Waiting GPU-hours",
            f"{outcome.waiting_gpu_hours:,.0f}",
            f"of {outcome.wanted_gpu_hours:,.0f} wanted",
        ),
        ("Starts", f"{outcome.starts:,}", f"and {outcome.waits:,} waited a minute or more"),
        ("Moves", f"{outcome.moves:,}", moves),
        ("Preemptions", f"{outcome.preemptions:,}", f"of whole groups{pods}"),
    ]


def size_table(outcome: Outcome) -> list[Sequence[str]]:
    return [("GPUs a group", *_COLUMNS), *((str(each.gpus), *_cells(each)) for each in outcome.sizes)]


def service_table(services: Sequence[ServiceWaits]) -> list[Sequence[str]]:
    several = len({each.namespace for each in services}) > 1
    return [
        ("Service", "GPUs", *_COLUMNS),
        *((f"{each.namespace}/" * several + each.name, str(each.gpus), *_cells(each)) for each in services),
    ]


def worst_first(outcome: Outcome) -> list[ServiceWaits]:
    return sorted(outcome.services, key=lambda e: (-e.avoidable_gpu_hours, -e.waiting_gpu_hours, -e.moves))


def duration(seconds: float) -> str:
    unit, size = next(((unit, size) for unit, size in _UNITS if seconds >= 2 * size), ("s", 1))
    return f"{round(seconds / size, 1 if size > 60 else 0):g} {unit}"


def _cells(waits: Waits) -> tuple[str, ...]:
    return (
        f"{waits.starts:,}",
        f"{waits.waits:,}",
        duration(waits.mean_wait_seconds) if waits.waits else "-",
        duration(waits.longest_wait_seconds) if waits.waits else "-",
        f"{waits.waiting_gpu_hours:,.0f}",
        f"{waits.avoidable_gpu_hours:,.0f}",
        f"{waits.moves:,}",
        f"{waits.preemptions:,}",
    )
