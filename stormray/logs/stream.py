"""Sends the log to standard error, along with whatever else the process and its children print.

Ray's native code writes straight to the file descriptors. They are pointed at a relay, which makes a
record of each line. It is a process and not a thread, so that the last words before an abort get out.
"""

import contextlib
import logging
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from typing import TextIO

from actors.logs import set_level
from stormray.logs.formatter import LogFormatter

DRAIN_SECONDS = 2.0


def log_to(stream: TextIO, style: str, level: int) -> None:
    handler = logging.StreamHandler(stream)
    handler.setFormatter(LogFormatter(style))
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    set_level(level)


@contextlib.contextmanager
def logging_everything(style: str, level: int) -> Iterator[None]:
    originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    # In a session of its own, so that Ctrl-C does not end it first.
    relay = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, style], stdin=subprocess.PIPE, start_new_session=True
    )
    assert relay.stdin is not None
    with relay.stdin:
        for descriptor in originals:
            os.dup2(relay.stdin.fileno(), descriptor)
    # Never closed: another thread may log at any time.
    log_to(os.fdopen(os.dup(originals[2]), "w", errors="backslashreplace"), style, level)
    try:
        yield
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        for descriptor, original in originals.items():
            os.dup2(original, descriptor)
            os.close(original)
        with contextlib.suppress(subprocess.TimeoutExpired):
            relay.wait(DRAIN_SECONDS)


def _relay(style: str) -> None:
    # `ray job stop` signals every child of the driver. This one ends with its input.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    log_to(sys.stderr, style, logging.WARNING)
    for line in sys.stdin.buffer:
        if text := line.decode(errors="replace").rstrip():
            logging.warning("%s", text, extra={"actor": "ray"})


if __name__ == "__main__":
    _relay(sys.argv[1])
