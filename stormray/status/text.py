"""The tree of `stormray status`, for a terminal."""

from collections.abc import Iterator, Sequence

from stormray.common.tables import aligned, glyphs
from stormray.common.terminal import printable
from stormray.status.tree import StatusRow

_MOST_DOMAINS = 6


def tree_table(roots: Sequence[StatusRow], namespaces: bool) -> str:
    """A row's message, nomination and move each go on a line beneath it."""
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
        begun = row.move.message if row.move and row.move.successor else ""
        for text in filter(None, (row.message, str(row.nomination or ""), begun)):
            lines.append(f"{margin}{stem}{glyphs()[2] if row.children else '   '}{printable(text)}")
    return "\n".join(lines)


def _walk(row: StatusRow, branch: str, stem: str) -> Iterator[tuple[StatusRow, str, str]]:
    """Each row, with what stands before its name and before the lines beneath it."""
    yield row, branch, stem
    fork, end, through = glyphs()
    for child in row.children:
        last = child is row.children[-1]
        yield from _walk(child, stem + (end if last else fork), stem + ("   " if last else through))


def _domains(row: StatusRow) -> str:
    def listed(values: list[str]) -> str:
        more = len(values) - _MOST_DOMAINS
        return ",".join(values[:_MOST_DOMAINS]) + (f",+{more}" if more > 0 else "")

    return " ".join(f"{key.rpartition('/')[2]}={listed(values)}" for key, values in row.domains.items())
