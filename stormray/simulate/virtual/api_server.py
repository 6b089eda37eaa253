"""A model of the API server: versions, watches, finalizers, admission and ResourceQuota."""

from collections import deque
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from reconciler.api.jsontypes import Json
from stormray.simulate.virtual.facts import (
    GPU,
    gpus_of,
    has_failed,
    is_terminating,
    label,
    name_of,
    namespace_of,
    node_of,
)

QUOTA_KEY = f"requests.{GPU}"
GRACE_SECONDS = 30
_EPOCH = 1_800_000_000


class Refused(Exception):
    """A write that the server turns down."""


class ExceededQuota(Refused):
    """The refusal of a pod that the rest of admission has passed."""


class Event(NamedTuple):
    """One change, as a watch delivers it."""

    kind: str
    version: int
    encoded: bytes
    present: bool


class ApiServer:
    """The stored objects. Each change replaces an object, so one that a caller holds never changes."""

    def __init__(self, objects: Iterable[Json] = ()) -> None:
        self.now, self.version = 0.0, 0
        # When an object last changed in anything but the status of a custom resource.
        self.changed_at = 0.0
        # What mutating admission does to a pod's spec.
        self.mutate: Callable[[Json], Json] = lambda spec: spec
        # Until then a webhook refuses every pod of a RoleSet.
        self.refuses_until = float("-inf")
        self._objects: dict[str, dict[tuple[str, str], Json]] = {}
        self._watches: dict[str, deque[Event]] = {}
        for item in objects:
            self._objects.setdefault(item["kind"], {})[namespace_of(item), name_of(item)] = item

    @property
    def epoch_seconds(self) -> float:
        return _EPOCH + self.now

    @property
    def timestamp(self) -> str:
        return datetime.fromtimestamp(self.epoch_seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    def list(self, kind: str) -> list[Json]:
        return list(self._objects.get(kind, {}).values())

    def find(self, kind: str, namespace: str, name: str) -> Json | None:
        return self._objects.get(kind, {}).get((namespace, name))

    def watch(self, watcher: str) -> deque[Event]:
        """Replaces the watcher's watch. It begins with every object that exists, by name as in a list."""
        listed = (item for kind in self._objects.values() for _, item in sorted(kind.items()))
        self._watches[watcher] = deque(self._event(item, present=True) for item in listed)
        return self._watches[watcher]

    def create(self, body: Json, dry_run: bool = False) -> Json:
        if self.find(body["kind"], namespace_of(body), name_of(body)):
            raise Refused(f"{name_of(body)} exists")
        if body["kind"] == "Pod":
            named = self.find("PriorityClass", "", body["spec"].get("priorityClassName", ""))
            spec = self.mutate(body["spec"]) | {"priority": named["value"] if named else 0}
            body = body | {"spec": spec, "status": {"phase": "Pending"}}
            self._admit(body, dry_run)
        assigned = {"uid": f"uid-{self.version + 1}", "generation": 1, "creationTimestamp": self.timestamp}
        body = body | {"metadata": body["metadata"] | assigned}
        return body if dry_run else self._store(body)

    def update(self, item: Json, **parts: Json) -> Json:
        """Merges each part, such as `spec`, one level deep into the object as it is now."""
        item = self._current(item)
        return self.replace(item | {name: item.get(name, {}) | part for name, part in parts.items()})

    def replace(self, item: Json) -> Json:
        before = self._current(item)
        if item == before:
            return before
        if item.get("spec") != before.get("spec"):
            item = item | {
                "metadata": item["metadata"] | {"generation": before["metadata"]["generation"] + 1}
            }
        if is_terminating(item) and item["kind"] != "Pod" and not item["metadata"].get("finalizers"):
            return self.remove(item)
        only_status = item | {"status": None} == before | {"status": None}
        return self._store(item, counts=item["kind"] in ("Pod", "Node") or not only_status)

    def delete(self, item: Json) -> Json:
        item = self._current(item)
        running = item["kind"] == "Pod" and node_of(item) and not has_failed(item)
        if is_terminating(item):
            return item
        if not (running or item["metadata"].get("finalizers")):
            return self.remove(item)
        marks = {"deletionTimestamp": self.timestamp, "deletionGracePeriodSeconds": GRACE_SECONDS}
        return self.update(item, metadata=marks)

    def remove(self, item: Json) -> Json:
        """Deletes by force."""
        item = self._store(self._current(item), present=False)
        del self._objects[item["kind"]][namespace_of(item), name_of(item)]
        return item

    def recount_quotas(self) -> None:
        """What Kubernetes' quota controller does. Admission only ever adds."""
        for quota in self.list("ResourceQuota"):
            pods = (pod for pod in self.list("Pod") if namespace_of(pod) == namespace_of(quota))
            used = sum(gpus_of(pod["spec"]) for pod in pods if not has_failed(pod))
            self.update(quota, status={"hard": quota["spec"]["hard"], "used": {QUOTA_KEY: used}})

    def quota_left(self, namespace: str) -> float:
        counted = (each for each in self.list("ResourceQuota") if namespace_of(each) == namespace)
        statuses = [each["status"] for each in counted if "status" in each]
        return min(
            (each["hard"][QUOTA_KEY] - each["used"][QUOTA_KEY] for each in statuses), default=float("inf")
        )

    def _admit(self, pod: Json, dry_run: bool) -> None:
        if self.now < self.refuses_until and label(pod, "roleset-name"):
            raise Refused("a webhook is down")
        if gpus := gpus_of(pod["spec"]):
            if gpus > self.quota_left(namespace_of(pod)):
                raise ExceededQuota("exceeded quota")
            for quota in () if dry_run else self.list("ResourceQuota"):
                if namespace_of(quota) == namespace_of(pod) and "status" in quota:
                    self.update(
                        quota, status={"used": {QUOTA_KEY: quota["status"]["used"][QUOTA_KEY] + gpus}}
                    )

    def _current(self, item: Json) -> Json:
        found = self.find(item["kind"], namespace_of(item), name_of(item))
        if found is None or found["metadata"]["uid"] != item["metadata"]["uid"]:
            raise Refused(f"{name_of(item)} is gone")
        return found

    def _store(self, item: Json, present: bool = True, counts: bool = True) -> Json:
        self.version += 1
        item = item | {"metadata": item["metadata"] | {"resourceVersion": str(self.version)}}
        self._objects.setdefault(item["kind"], {})[namespace_of(item), name_of(item)] = item
        event = self._event(item, present)
        for watch in self._watches.values():
            watch.append(event)
        if counts:
            self.changed_at = self.now
        return item

    def _event(self, item: Json, present: bool) -> Event:
        return Event(item["kind"], self.version, msgspec.json.encode(item), present)
