"""The job's Lease, which its driver holds.

A job first takes its own Lease and then looks for rivals: other jobs, or their shards, that hold a Lease
in a trusted namespace for a namespace that it manages. Of two that start together, at least one therefore
sees the other. Only with no rival left does it mark the Lease as leading, and only that mark starts its
actors.

Trust may go one way only. So a leader steps down for a trusted job that leads or is about to, and a job
that sees an untrusted Lease gives its holder a moment to do that.
"""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Sequence
from itertools import chain
from typing import Literal

from reconciler.api import keys
from reconciler.kube.errors import Conflict, Forbidden, KubeError
from reconciler.kube.leases import Lease, LeaseLock, Leases, LeaseTiming
from reconciler.kube.retry import wait_up_to
from reconciler.runtime.config import Config
from reconciler.runtime.leadership.lease_trust import EVERY_NAMESPACE, UntrustedLeases, competes

log = logging.getLogger(__name__)

# In renewal periods: how long a job without actors leaves a free Lease to a standby that has them,
STARTING_PERIODS = 3
# and how long the holder of an untrusted Lease gets to step down.
NOTICE_PERIODS = 4

# Whether the holder leads. "pending" is that it has no rival, and will lead once its notice has run out.
Mark = Literal["true", "pending", "false"]


def job_lease(config: Config) -> str:
    """A namespace's name has no dots, so none of these collides with a shard's."""
    return f"stormray.ns.{config.namespace}" if config.namespace else "stormray"


def lease_annotations(config: Config) -> dict[str, str]:
    return {keys.LEASE_SCOPE: config.namespace or EVERY_NAMESPACE, keys.LEASE_JOB: config.job}


class Election:
    """One job's part in the leader election: it contends for the job's Lease, renews it and steps down."""

    def __init__(self, config: Config, starting: bool = False) -> None:
        """A job that is `starting` has no actors until `actors_started` is called."""
        self._config, self._starting = config, starting
        self.scope = config.namespace or EVERY_NAMESPACE
        self._leases = Leases(config.access, LeaseTiming(config.lease_seconds))
        self._period = self._leases.timing.period
        self._lock = LeaseLock(
            self._leases, config.lease_namespace, job_lease(config), config.job, {keys.LEASE: "job"}
        )
        self.untrusted = UntrustedLeases(config)
        self._trusted = self.untrusted.trusted
        self._forbidden: set[str] = set()
        self._marked = False
        self._vacant_since: float | None = None
        self._pending_since: float | None = None
        self._wake = asyncio.Event()
        # The job that this one is waiting for, if any.
        self.rival = ""

    @property
    def leading(self) -> bool:
        return self._marked and time.monotonic() < self._lock.until

    def actors_started(self) -> None:
        self._starting = False
        self._wake.set()

    async def run(self) -> None:
        async with self._leases.client, self.untrusted.client:
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self.untrusted.run(), name="untrusted Leases")
                    tasks.create_task(self._step_down_when_replaced(), name="other leaders")
                    while True:
                        await self._sleep(await self._round())
            finally:
                self._marked = False
                await self._lock.release()

    async def _round(self) -> float:
        """Renews or contends. Returns the longest wait before the next round."""
        try:
            return await (self._renew() if self._marked else self._contend())
        except KubeError as error:
            if isinstance(error, Conflict) and not self._marked:
                return self._period / 10  # Another job was quicker, and the next round sees which.
            log.warning("the Lease %s: %s", job_lease(self._config), error)
            return self._period

    async def _sleep(self, longest: float) -> None:
        await wait_up_to(min(longest, self._period * random.uniform(0.8, 1)), self._wake.wait())
        self._wake.clear()

    async def _hold(self, mark: Mark) -> bool:
        """True if the Lease has been ours throughout. After a gap, another job may have come between."""
        until = self._lock.until
        annotations = lease_annotations(self._config) | {keys.LEASE_LEADING: mark}
        return await self._lock.hold(annotations, may_take=mark == "false") and time.monotonic() < until

    async def _renew(self) -> float:
        if self.leading and await self._hold("true"):
            return self._period
        self._marked = False
        log.warning("no longer leading: the Lease %s was not renewed in time", job_lease(self._config))
        return await self._contend()

    async def _contend(self) -> float:
        live = self._live(await self._rivals(self._trusted))
        if jobs := [each for each in live if each.holder == each.annotation(keys.LEASE_JOB)]:
            await self._stand_by(jobs[0])
            return self._until_next_look(live)
        self.rival = ""
        self._vacant_since = self._vacant_since or time.monotonic()
        if self._starting and time.monotonic() < self._vacant_since + STARTING_PERIODS * self._period:
            return self._period
        # An expired Lease is taken in one write. Vacated first, it would be anyone's in between.
        if not await self._hold("pending" if self._pending_since else "false"):
            self._pending_since = None
        if time.monotonic() >= self._lock.until:
            return self._period
        if live := await self._outlasting_rivals():
            return self._until_next_look(live)
        if await self._is_giving_notice():
            return self._period / 2
        if await self._hold("true"):
            self._marked, self._pending_since = True, None
            log.info("leading, as %s", self._config.job)
        return self._period

    async def _stand_by(self, leader: Lease) -> None:
        self._vacant_since = self._pending_since = None
        await self._lock.release()
        if self.rival != leader.holder:
            log.info("standing by: %s holds the Lease %s/%s", leader.holder, *leader.key)
        self.rival = leader.holder

    async def _outlasting_rivals(self) -> list[Lease]:
        """Evicts those that have expired, and returns the others."""
        rivals = await self._rivals(self._trusted)
        await asyncio.gather(*map(self._evict, filter(self._leases.is_free, rivals)))
        return self._live(rivals)

    async def _is_giving_notice(self) -> bool:
        await wait_up_to(self._period, self.untrusted.refresh())
        if not self.untrusted.held:
            return False
        if self._pending_since is None and await self._hold("pending"):
            self._pending_since = time.monotonic()
        notice = NOTICE_PERIODS * self._period
        return not self._pending_since or time.monotonic() < self._pending_since + notice

    async def _step_down_when_replaced(self) -> None:
        """A job with Leases in our own namespace trusts it, so only the others need a look."""
        while elsewhere := self._trusted[1:]:
            await asyncio.sleep(self._period)
            try:
                live = self._live(await self._rivals(elsewhere)) if self._marked else []
            except KubeError as error:
                log.warning("looking for other leaders: %s", error)
                continue
            for lease in live:
                if self._marked and lease.annotation(keys.LEASE_LEADING) in ("true", "pending"):
                    log.warning(
                        "no longer leading: %s takes over with the Lease %s/%s", lease.holder, *lease.key
                    )
                    self._marked = False
                    self._wake.set()

    def _live(self, leases: Sequence[Lease]) -> list[Lease]:
        return [lease for lease in leases if not self._leases.is_free(lease)]

    def _until_next_look(self, live: Sequence[Lease]) -> float:
        """Twice a period, because the wait for a dead job starts only when its last renewal is seen."""
        expiry = min(map(self._leases.expiry, live))
        return min(max(expiry - time.monotonic(), 0.0), self._period / 2)

    async def _rivals(self, namespaces: Sequence[str]) -> list[Lease]:
        """With those that have expired."""
        leases = chain.from_iterable(await asyncio.gather(*map(self._list, namespaces)))
        others = (each for each in leases if each.annotation(keys.LEASE_JOB) != self._config.job)
        return [each for each in others if competes(each, self._config.namespace)]

    async def _evict(self, expired: Lease) -> None:
        """So that a delayed renewal cannot revive it, and our shards need not wait for it again."""
        with contextlib.suppress(Forbidden):
            await self._leases.vacate(expired)

    async def _list(self, namespace: str) -> list[Lease]:
        try:
            return await self._leases.labelled(namespace, keys.LEASE)
        except Forbidden:
            if namespace == self._config.lease_namespace:
                raise
        if namespace not in self._forbidden:
            self._forbidden.add(namespace)
            log.warning(
                "may not list Leases in %s, so a job that keeps them there is not excluded", namespace
            )
        return []
