"""Which object the running task is working on, for its log records to name."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

# Kind, namespace and name.
Subject = tuple[str, str, str]

SUBJECT: ContextVar[Subject | None] = ContextVar("subject", default=None)


@contextlib.contextmanager
def about(kind: str, namespace: str, name: str) -> Iterator[None]:
    """Whatever is logged meanwhile, by this task or by those that it starts, concerns this object."""
    token = SUBJECT.set((kind, namespace, name))
    try:
        yield
    finally:
        SUBJECT.reset(token)
