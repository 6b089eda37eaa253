"""Kubernetes events. They are best effort, so recording one never fails."""

import asyncio
import logging
import secrets
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

from reconciler.api.keys import API_VERSION
from reconciler.api.views import View
from reconciler.kube.errors import KubeError, NotFound
from reconciler.kube.resources import EVENTS
from reconciler.kube.verbs import Verbs

log = logging.getLogger(__name__)

BACKLOG = 2000
REMEMBERED = 4096
# A repeat within this time is only counted, and the count goes out with a later one.
REPEAT_SECONDS = 30.0


def timestamp() -> str:
    return stamp(int(time.time()))


@lru_cache(maxsize=2)
def stamp(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass(frozen=True)
class Event:
    """One thing to report about one object. Equal events are counted as a series."""

    kind: str
    namespace: str
    name: str
    uid: str
    warning: bool
    reason: str
    message: str

    @property
    def subject(self) -> dict[str, tuple[str, str, str]]:
        """What a log record about it carries."""
        return {"subject": (self.kind, self.namespace, self.name)}


@dataclass
class _Series:
    name: str
    count: int = 0
    stored: bool = False
    queued_at: float = float("-inf")


class Recorder:
    """An event recorder. Reconcilers add to its backlog, which `send` or `log_only` drains."""

    def __init__(self) -> None:
        self._series: dict[Event, _Series] = {}
        # The keys of `_series`, by the UID of their object.
        self._about: dict[str, set[Event]] = {}
        self._backlog: asyncio.Queue[tuple[Event, _Series]] = asyncio.Queue(BACKLOG)

    def normal(self, kind: str, about: View, reason: str, message: str) -> None:
        self._record(Event(kind, about.namespace, about.name, about.uid, False, reason, message[:1024]))

    def warning(self, kind: str, about: View, reason: str, message: str) -> None:
        self._record(Event(kind, about.namespace, about.name, about.uid, True, reason, message[:1024]))

    def forget(self, gone: View) -> None:
        """Drops the series of an object that no longer exists. What is in the backlog is still sent."""
        for event in self._about.pop(gone.uid, ()):
            del self._series[event]

    def _record(self, event: Event) -> None:
        series = self._series.pop(event, None) or _Series(_name_for(event))
        self._series[event] = series
        self._about.setdefault(event.uid, set()).add(event)
        if len(self._series) > REMEMBERED:
            self._evict(next(iter(self._series)))
        series.count += 1
        if time.monotonic() - series.queued_at >= REPEAT_SECONDS and not self._backlog.full():
            series.queued_at = time.monotonic()
            self._backlog.put_nowait((event, series))
            if event.warning:
                log.warning("%s", event.message, extra=event.subject)

    def _evict(self, event: Event) -> None:
        del self._series[event]
        self._about[event.uid].remove(event)
        if not self._about[event.uid]:
            del self._about[event.uid]

    async def warn_now(self, verbs: Verbs, kind: str, about: View, reason: str, message: str) -> None:
        """Returns once the event is stored or lost, for one whose evidence is about to be deleted."""
        event = Event(kind, about.namespace, about.name, about.uid, True, reason, message[:1024])
        log.warning("%s", event.message, extra=event.subject)
        await _try_to_send(verbs, event, _Series(_name_for(event), count=1))

    async def send(self, verbs: Verbs) -> None:
        while True:
            await _try_to_send(verbs, *await self._backlog.get())

    async def log_only(self) -> None:
        """Log each event once instead of sending it."""
        while True:
            event, series = await self._backlog.get()
            if not series.stored:
                series.stored = True
                where = f"{event.kind} {event.namespace}/{event.name}"
                log.info("would record %s on %s: %s", event.reason, where, event.message, extra=event.subject)


def _name_for(event: Event) -> str:
    return f"{event.name[:200].rstrip('.-')}.{secrets.token_hex(8)}"


async def _try_to_send(verbs: Verbs, event: Event, series: _Series) -> None:
    try:
        await _send(verbs, event, series)
    except KubeError as error:
        log.debug("the event %s on %s was lost: %s", event.reason, event.name, error, extra=event.subject)


async def _send(verbs: Verbs, event: Event, series: _Series) -> None:
    latest = {"count": series.count, "lastTimestamp": timestamp()}
    if series.stored:
        try:
            await verbs.patch(EVENTS, event.namespace, series.name, latest)
        except NotFound:
            series.stored = False
    if not series.stored:
        subject = {"kind": event.kind, "namespace": event.namespace, "name": event.name, "uid": event.uid}
        body = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": series.name, "namespace": event.namespace},
            "involvedObject": {"apiVersion": API_VERSION, **subject},
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": event.message,
            "source": {"component": f"{event.kind.lower()}-controller"},
            "firstTimestamp": latest["lastTimestamp"],
        }
        await verbs.create(EVENTS, body | latest)
        series.stored = True
