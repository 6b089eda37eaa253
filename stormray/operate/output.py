"""Reports as aligned text or as JSON. Text is never wrapped or cut, so that it can be piped to grep."""

import json
import sys
from collections.abc import Iterator, Sequence

import msgspec

from stormray.operate.history import Entry
from stormray.operate.tree import Row
from stormray.terminal import printable

_MOST_DOMAINS = 6


def as_json(report: object) -> str:
    return json.dumps(msgspec.to_builtins(report), indent=2)


def history_table(entries: Sequence[Entry]) -> str:
    rows = [
        (f"{e.revision}{' *' if e.present else ''}", str(e.groups), e.created, ", ".join(e.changes) or "-")
        for e in entries
    ]
    return "\n".join(aligned([("REVISION", "GROUPS", "CREATED", "CHANGES"), *rows]))


def tree_table(roots: Sequence[Row], namespaces: bool) -> str:
    """A row's message goes on a line of its own beneath it."""
    rows = [each for root in roots for each in _walk(root, "", "")]
    table = [("NAMESPACE", "NAME", "READY", "STATE", "PLACED", "DOMAINS")]
    for row, branch, _ in rows:
        name = branch + row.name if branch else f"{row.kind.lower()}/{row.name}"
        ready, state = f"{row.ready}/{row.desired} {row.unit}", ", ".join((row.state, *row.notes))
        table.append(("" if branch else row.namespace, name, ready, state, row.placed, _domains(row)))
    heading, *body = aligned([cells if namespaces else cells[1:] for cells in table])
    margin = " " * heading.index("NAME ")
    lines = [heading]
    for line, (row, _, stem) in zip(body, rows, strict=True):
        lines.append(line)
        if row.message:
            lines.append(f"{margin}{stem}{glyphs()[2] if row.children else '   '}{printable(row.message)}")
    return "\n".join(lines)


def _walk(row: Row, branch: str, stem: str) -> Iterator[tuple[Row, str, str]]:
    """Each row, with what stands before its name and before the lines beneath it."""
    yield row, branch, stem
    fork, end, through = glyphs()
    for child in row.children:
        last = child is row.children[-1]
        yield from _walk(child, stem + (end if last else fork), stem + ("   " if last else through))


def glyphs() -> tuple[str, str, str]:
    unicode = (sys.stdout.encoding or "").lower().startswith("utf")
    return ("├─ ", "└─ ", "│  ") if unicode else ("|- ", "`- ", "|  ")


def _domains(row: Row) -> str:
    def listed(values: list[str]) -> str:
        more = len(values) - _MOST_DOMAINS
        return ",".join(values[:_MOST_DOMAINS]) + (f",+{more}" if more > 0 else "")

    return " ".join(f"{key.rpartition('/')[2]}={listed(values)}" for key, values in row.domains.items())


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
