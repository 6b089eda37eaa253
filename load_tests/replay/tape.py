"""Encoded objects, and the stream of their changes, as lists and watches deliver them."""

import asyncio
import re
import time
import uuid
from bisect import bisect_right
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping
from random import Random
from typing import NamedTuple

from msgspec import Raw, json

from load_tests.replay.manifests import admitted, managed_fields, running
from reconciler.api.jsontypes import Json

Key = tuple[str, str]
Labels = Mapping[str, str]
Selector = Callable[[Labels], bool]

_TERM = re.compile(r"(!?)([^ ,=!]+)(?:=([^,]*)| (in|notin) \(([^)]*)\))?")


class StoredObject(NamedTuple):
    """An encoded object, with its labels for selectors to match."""

    labels: Labels
    body: bytes


class _Change(NamedTuple):
    version: int
    # The labels that the object had and has. None where it did not or does not exist.
    before: Labels | None
    after: Labels | None
    body: bytes


def selector(text: str) -> Selector:
    terms: list[tuple[str, set[str | None], bool]] = []
    for absent, key, value, operator, values in _TERM.findall(text):
        if operator or value:
            terms.append((key, set((values or value).split(",")), operator != "notin"))
        else:
            terms.append((key, {None}, bool(absent)))
    return lambda labels: all((labels.get(key) in values) == wanted for key, values, wanted in terms)


class Tape:
    """The replay's store: objects by their resource's plural, and their changes for watches."""

    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self.version = 1_000_000
        self.objects: dict[str, dict[Key, StoredObject]] = defaultdict(dict)
        self._managed: dict[str, Raw] = {}
        self._changes: dict[str, list[_Change]] = defaultdict(list)
        self._news: dict[str, asyncio.Event] = defaultdict(asyncio.Event)

    def copy(self) -> "Tape":
        """Its objects, without their history."""
        other = Tape(0)
        other.random.setstate(self.random.getstate())
        other.version, other._managed = self.version, self._managed
        other.objects.update({plural: dict(entries) for plural, entries in self.objects.items()})
        return other

    def now(self) -> str:
        """A second passes with each change, so that no two statuses are the same bytes."""
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(1_700_000_000 + self.version))

    def stamped(self, body: Json) -> Json:
        """With what the API server gives to a new object."""
        kind = body["kind"]
        uid = str(uuid.UUID(int=self.random.getrandbits(128), version=4))
        metadata = body["metadata"] | {"uid": uid, "generation": 1, "creationTimestamp": self.now()}
        body = (admitted(body) if kind == "Pod" else body) | {"metadata": metadata}
        if kind not in self._managed:
            self._managed[kind] = managed_fields(running(body, ready=True) if kind == "Pod" else body)
        metadata["managedFields"] = self._managed[kind]
        return body

    def get(self, plural: str, key: Key) -> Json:
        body: Json = json.decode(self.objects[plural][key].body)
        return body

    def load(self, plural: str, body: Json) -> bytes:
        """Stores it without telling any watch."""
        entry = self._encoded(body)
        self.objects[plural][key_of(body)] = entry
        return entry.body

    def put(self, plural: str, body: Json) -> bytes:
        old, new = self.objects[plural].get(key_of(body)), self._encoded(body)
        self.objects[plural][key_of(body)] = new
        self._announce(plural, _Change(self.version, old.labels if old else None, new.labels, new.body))
        return new.body

    def remove(self, plural: str, key: Key) -> None:
        """As `kubectl delete --force` does."""
        body = self.get(plural, key)
        body["metadata"] |= {"deletionTimestamp": self.now(), "deletionGracePeriodSeconds": 0}
        last = self._encoded(body)
        del self.objects[plural][key]
        self._announce(plural, _Change(self.version, last.labels, None, last.body))

    async def watch(self, plural: str, selects: Selector, version: int) -> AsyncIterator[bytes]:
        changes = self._changes[plural]
        position = bisect_right(changes, version, key=lambda change: change.version)
        while True:
            while position == len(changes):
                await self._news[plural].wait()
            _, before, after, body = changes[position]
            position += 1
            was, is_now = (labels is not None and selects(labels) for labels in (before, after))
            if was or is_now:
                kind = b"MODIFIED" if was and is_now else b"DELETED" if was else b"ADDED"
                yield b'{"type":"%s","object":%s}\n' % (kind, body)

    def _encoded(self, body: Json) -> StoredObject:
        self.version += 1
        metadata = body["metadata"] | {"resourceVersion": str(self.version)}
        return StoredObject(metadata.get("labels", {}), json.encode(body | {"metadata": metadata}))

    def _announce(self, plural: str, change: _Change) -> None:
        self._changes[plural].append(change)
        if news := self._news.pop(plural, None):
            news.set()


def key_of(body: Json) -> Key:
    return body["metadata"].get("namespace", ""), body["metadata"]["name"]
