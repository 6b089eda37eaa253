"""Reports as aligned text or as JSON. Text is never wrapped or cut, so that it can be piped to grep."""

import json
import sys
from collections.abc import Sequence

import msgspec

from stormray.common.terminal import printable


def as_json(report: object) -> str:
    return json.dumps(msgspec.to_builtins(report), indent=2)


def glyphs() -> tuple[str, str, str]:
    unicode = (sys.stdout.encoding or "").lower().startswith("utf")
    return ("├─ ", "└─ ", "│  ") if unicode else ("|- ", "`- ", "|  ")


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
