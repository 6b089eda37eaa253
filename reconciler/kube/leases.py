"""Kubernetes Leases, judged by the local monotonic clock alone.

A holder stops two thirds of the duration after it *sent* its last good renewal. Anyone else waits the
whole duration from when it first *saw* that renewal. So no two clocks need to agree.
"""

import contextlib
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

from reconciler.api.jsontypes import Json
from reconciler.api.views import as_json
from reconciler.kube.access import Access, Timeouts
from reconciler.kube.client import Client
from reconciler.kube.errors import Conflict, KubeError, NotFound
from reconciler.kube.lease_limits import LONGEST_SECONDS
from reconciler.kube.resources import LEASES


@dataclass(frozen=True)
class LeaseTiming:
    """A Lease's duration, and the renew deadline and renewal period that follow from it."""

    # Whole seconds, as a Lease stores them.
    duration: int

    @property
    def deadline(self) -> float:
        return self.duration * 2 / 3

    @property
    def period(self) -> float:
        return self.duration / 12


@dataclass(frozen=True)
class Lease:
    """A Lease as it was read, with the local times by which its expiry is judged."""

    body: Json
    # When the request that returned it was sent.
    asked_at: float
    # When this process first saw this renewal.
    seen_at: float = 0.0

    @property
    def key(self) -> tuple[str, str]:
        return self.body["metadata"]["namespace"], self.body["metadata"]["name"]

    @property
    def spec(self) -> Json:
        return self.body.get("spec") or {}

    @property
    def holder(self) -> str:
        return self.spec.get("holderIdentity") or ""

    @property
    def renewal(self) -> tuple[str, str]:
        return self.holder, self.spec.get("renewTime") or ""

    @property
    def claimed_seconds(self) -> int:
        return int(self.spec.get("leaseDurationSeconds") or 0)

    def duration(self, otherwise: int) -> int:
        """What it claims, if a job could have claimed that. A job counts on all of it, so it is never cut."""
        return self.claimed_seconds if 0 < self.claimed_seconds <= LONGEST_SECONDS else otherwise

    def annotation(self, key: str) -> str:
        """The value of an annotation, or an empty string."""
        return str((self.body["metadata"].get("annotations") or {}).get(key, ""))


class Leases:
    """A client for Leases, which remembers when it first saw each renewal.

    It has connections of its own and no retries, so that no burst or hung call delays a renewal.
    """

    def __init__(self, access: Access, timing: LeaseTiming) -> None:
        self.timing = timing
        patience = timing.deadline / 2
        unlimited = Access(access.kubeconfig, access.context, service_account=access.service_account)
        self.client = Client(unlimited, Timeouts(connect=patience, request=patience, attempts=1))
        self._first_seen: dict[tuple[str, str], tuple[tuple[str, str], float]] = {}

    async def read(self, namespace: str, name: str) -> Lease | None:
        asked_at = time.monotonic()
        body = await self.client.find(LEASES, namespace, name)
        return None if body is None else self._seen(body, asked_at)

    async def labelled(self, namespace: str | None, label: str) -> list[Lease]:
        asked_at = time.monotonic()
        return [self._seen(body, asked_at) for body in await self.client.list(LEASES, namespace, label)]

    async def labelled_anywhere(self, label: str) -> list[Lease]:
        """Forgets all others, since anyone can make Leases come and go."""
        leases = await self.labelled(None, label)
        self._first_seen = {lease.key: (lease.renewal, lease.seen_at) for lease in leases}
        return leases

    def expiry(self, lease: Lease) -> float:
        """A read that is sent from then on, and shows the same renewal, finds it free."""
        return lease.seen_at + lease.duration(self.timing.duration)

    def is_free(self, lease: Lease) -> bool:
        """Released, or still the same a whole duration after we first saw it."""
        return not lease.holder or lease.asked_at >= self.expiry(lease)

    async def write(self, body: Json) -> Lease:
        """Raises Conflict unless the Lease is as it was when `body` was read, or absent for a new one."""
        asked_at, metadata = time.monotonic(), body["metadata"]
        method, name = ("PUT", metadata["name"]) if "resourceVersion" in metadata else ("POST", "")
        whole = msgspec.json.encode({"apiVersion": LEASES.api_version, "kind": LEASES.kind} | body)
        path = LEASES.path(metadata["namespace"], name)
        answer = await self.client.transport.once(method, path, body=whole)
        return self._seen(as_json(answer), asked_at)

    async def vacate(self, lease: Lease) -> None:
        await self.write(lease.body | {"spec": lease.spec | {"holderIdentity": ""}})

    def _seen(self, body: Json, asked_at: float) -> Lease:
        lease = Lease(body, asked_at)
        if self._first_seen.get(lease.key, (None,))[0] != lease.renewal:
            self._first_seen[lease.key] = lease.renewal, time.monotonic()
        return Lease(body, asked_at, self._first_seen[lease.key][1])


class LeaseLock:
    """One Lease that this process wants to hold."""

    def __init__(
        self, leases: Leases, namespace: str, name: str, holder: str, labels: Mapping[str, str]
    ) -> None:
        self._leases, self._key, self._holder, self._labels = leases, (namespace, name), holder, dict(labels)
        self._ours: Lease | None = None
        self._may_hold = False
        # The monotonic time up to which it is certainly ours.
        self.until = 0.0

    async def hold(self, annotations: Mapping[str, str], may_take: bool = True) -> bool:
        """Renew it, or take it if it is free. False if it is not ours afterwards."""
        known, self._ours = self._ours, None
        lease = known or await self._leases.read(*self._key)
        ours = lease is not None and lease.holder == self._holder
        if not ours and not (may_take and (lease is None or self._leases.is_free(lease))):
            self.until, self._may_hold = 0.0, False
            return False
        self._may_hold = True
        try:
            self._ours = await self._leases.write(self._renewed(lease, annotations))
        except (Conflict, NotFound):
            if known is None:
                raise
            return await self.hold(annotations, may_take)
        self.until = self._ours.asked_at + self._leases.timing.deadline
        return True

    async def release(self) -> None:
        """If this fails, the Lease expires instead."""
        self.until, self._ours = 0.0, None
        if self._may_hold:
            with contextlib.suppress(KubeError):
                # A renewal that was cancelled may have landed, or may land between the read and the write.
                try:
                    await self._vacate_if_ours()
                except Conflict:
                    await self._vacate_if_ours()
                self._may_hold = False

    async def _vacate_if_ours(self) -> None:
        lease = await self._leases.read(*self._key)
        if lease and lease.holder == self._holder:
            await self._leases.vacate(lease)

    def _renewed(self, lease: Lease | None, annotations: Mapping[str, str]) -> Json:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        namespace, name = self._key
        metadata: Json = lease.body["metadata"] if lease else {"namespace": namespace, "name": name}
        metadata = metadata | {
            "labels": (metadata.get("labels") or {}) | self._labels,
            "annotations": (metadata.get("annotations") or {}) | dict(annotations),
        }
        spec = dict(lease.spec) if lease else {}
        if lease is None or lease.holder != self._holder:
            spec |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        duration = self._leases.timing.duration
        spec |= {"holderIdentity": self._holder, "leaseDurationSeconds": duration, "renewTime": now}
        return {"metadata": metadata, "spec": spec}
