"""One record as text or as JSON. Every line of the log is made here."""

import json
import logging
from datetime import UTC, datetime

from actors.logs import Line, line_of
from stormray.common.terminal import printable
from stormray.logs.redact import redact


class LogFormatter(logging.Formatter):
    """Formats a record in the style `text` or `json`, with its secrets redacted."""

    def __init__(self, style: str) -> None:
        super().__init__()
        self._render = {"text": _as_text, "json": _as_json}[style]

    def format(self, record: logging.LogRecord) -> str:
        line = line_of(record)
        message = line.text.removeprefix(_heading(line))
        line = line._replace(text=redact(message), trace=redact(line.trace))
        return self._render(line, getattr(record, "actor", "supervisor"))


def _as_text(line: Line, actor: str) -> str:
    """A traceback's lines repeat the heading, and are marked so that none can pass for a message."""
    start = f"{_time(line)} {logging.getLevelName(line.level):7} {actor:10} {_heading(line)}"
    rest = [line.text, *(f"| {each}" for each in line.trace.splitlines())]
    return "\n".join(printable(start + each) for each in rest)


def _as_json(line: Line, actor: str) -> str:
    kind, namespace, name = line.subject or (None, None, None)
    shard = actor.removeprefix("shard-")
    fields = {
        "time": _time(line),
        "level": logging.getLevelName(line.level).lower(),
        "actor": actor,
        "shard": int(shard) if shard.isdecimal() else None,
        "kind": kind,
        "namespace": namespace or None,
        "name": name,
        "message": line.text,
    }
    return json.dumps(fields | ({"traceback": line.trace} if line.trace else {}))


def _time(line: Line) -> str:
    return datetime.fromtimestamp(line.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _heading(line: Line) -> str:
    if line.subject is None:
        return ""
    kind, namespace, name = line.subject
    return f"{kind} {namespace}/{name}: " if namespace else f"{kind} {name}: "
