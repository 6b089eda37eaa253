"""What `stormray run --dry-run --once` prints at its end, and its exit status."""

import json
from dataclasses import asdict

import typer

from reconciler.runtime.shard.dry_run_summary import DryRunSummary
from stormray.common.tables import aligned
from stormray.common.terminal import printable

_VERBS = ("create", "patch", "status", "delete")


def conclude(summary: DryRunSummary, log_format: str) -> int:
    typer.echo(json.dumps(asdict(summary)) if log_format == "json" else _text(summary))
    return int(bool(summary.incomplete or summary.pods_deleted or summary.pods_deleted_later))


def _text(summary: DryRunSummary) -> str:
    rows = [(kind, *(str(counts.get(verb, 0)) for verb in _VERBS)) for kind, counts in summary.writes.items()]
    table = [*aligned([("KIND", *map(str.upper, _VERBS)), *rows]), ""] if rows else []
    now, later = summary.pods_deleted, summary.pods_deleted_later
    ending = f"is incomplete, so these counts may be too low: {summary.incomplete}"
    return "\n".join(
        [
            *table,
            f"Pods that would be deleted: {now + later}"
            + (f" ({now} at once, {later} later)" if later else ""),
            f"Pods that would be updated in place: {summary.pods_updated_in_place}",
            printable(f"The dry run {ending if summary.incomplete else 'is complete'}."),
        ]
    )
