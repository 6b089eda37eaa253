"""Markdown from text that was written for a terminal."""

import re
from collections.abc import Iterable, Sequence

_CODE = re.compile(
    r"""`[^`]+`
    | (?<![^\s(]) (?:
        --[a-z][a-z-]*                    # A flag
      | [\w.~$=<>-]* [/$<_] [\w./~$=<>*-]* [\w>*]   # A path, a label, a variable or a placeholder
      | [a-z]+ (?:[A-Z][a-z]+)+           # A field
    ) (?![^\s.,;:)'])""",
    re.VERBOSE,
)


def code(text: object) -> str:
    return f"`{text}`"


def prose(text: str) -> str:
    """One line, with flags, fields and paths as code, and nothing else that Markdown would interpret."""
    text, parts, done = " ".join(text.split()), [], 0
    for found in _CODE.finditer(text):
        parts += [_escaped(text[done : found.start()]), code(found[0].strip("`"))]
        done = found.end()
    return "".join([*parts, _escaped(text[done:])])


def _escaped(text: str) -> str:
    return re.sub(r"[\\*<\[`]", r"\\\g<0>", text)


def link(text: str, heading: str) -> str:
    """To a heading of the same page."""
    return f"[{text}](#{anchor(heading)})"


def anchor(heading: str) -> str:
    """As GitHub makes it."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def bounds(least: float | None, most: float | None) -> str:
    if least is None:
        return "" if most is None else f"at most {most:,}"
    return f"at least {least:,}" if most is None else f"{least:,} to {most:,}"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A column that is empty in every row is left out."""
    first, *others = zip(headings, *rows, strict=True)
    columns = [first, *(column for column in others if any(column[1:]))]
    lines = [
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |"
        for row in zip(*columns, strict=True)
    ]
    return "\n".join([lines[0], "|---" * len(columns) + "|", *lines[1:]])
