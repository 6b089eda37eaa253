"""Ends a private cluster's actors the moment that their driver dies.

On a cluster that we joined, Ray does that. A private cluster's servers die with the driver, and its
workers would go on writing until they noticed. So the driver holds the one writing end of a named pipe,
which the kernel closes however it dies, and each actor waits for the end of that pipe.
"""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path

VARIABLE = "STORMRAY_DRIVER_PIPE"


@contextlib.contextmanager
def driver_pipe(folder: Path) -> Iterator[dict[str, str]]:
    """Yields the environment in which `follow_driver` finds the pipe."""
    os.mkfifo(path := folder / "driver-pipe")
    # Opening it for writing alone would wait for a reader.
    descriptor = os.open(path, os.O_RDWR)
    try:
        yield {VARIABLE: str(path)}
    finally:
        os.close(descriptor)


def follow_driver() -> None:
    if path := os.environ.get(VARIABLE):
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        os.set_blocking(descriptor, True)
        threading.Thread(target=_exit_at_end, args=(descriptor,), name="driver watch", daemon=True).start()


def _exit_at_end(descriptor: int) -> None:
    os.read(descriptor, 1)
    os._exit(1)
