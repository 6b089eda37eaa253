"""Actors' log records, carried to the driver so that one process formats them all.

Ray's own forwarding reorders, deduplicates and decorates lines.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

CAPACITY = 10_000
BATCH_SECONDS = 0.1


class Line(NamedTuple):
    created: float
    level: int
    logger: str
    text: str


class Outbox(logging.Handler):
    """Holds an actor's newest records until the driver collects them. Any thread may log."""

    def __init__(self, capacity: int = CAPACITY) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter())
        self._lines: deque[Line] = deque(maxlen=capacity)
        self._dropped = 0

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = Line(record.created, record.levelno, record.name, self.format(record))
        except Exception:
            self.handleError(record)
            return
        self._dropped += len(self._lines) == self._lines.maxlen
        self._lines.append(line)

    def take(self) -> list[Line]:
        lines = [self._lines.popleft() for _ in range(len(self._lines))]
        dropped, self._dropped = self._dropped, 0
        if dropped and lines:
            lines.insert(0, Line(lines[0].created, logging.WARNING, __name__, f"dropped {dropped} log lines"))
        return lines

    async def next_batch(self) -> list[Line]:
        while True:
            await asyncio.sleep(BATCH_SECONDS)
            if self._lines:
                return self.take()


def replay(actor: str, lines: Iterable[Line]) -> None:
    for line in lines:
        fields = {"name": line.logger, "created": line.created, "msg": line.text, "actor": actor}
        level = {"levelno": line.level, "levelname": logging.getLevelName(line.level)}
        logging.getLogger().handle(logging.makeLogRecord(fields | level))


def log_to_stderr(level: int) -> None:
    layout = "%(asctime)s %(levelname)-7s %(actor)-10s %(message)s"
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter(layout, "%Y-%m-%dT%H:%M:%S", defaults={"actor": "supervisor"}))
    logging.basicConfig(handlers=[handler], level=level, force=True)
