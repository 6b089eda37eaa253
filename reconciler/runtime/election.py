"""The job's Lease, which its driver holds.

A job first takes its own Lease and then looks for rivals: other jobs, or their shards, that hold a
Lease for a namespace that it manages. Of two that start together, at least one therefore sees the
other. Only with no rival left does it mark the Lease as leading, and only that mark starts its actors.
"""

import asyncio
import logging
import random
import time
from typing import Literal

from reconciler.api import keys
from reconciler.kube.errors import ApiError, KubeError
from reconciler.kube.leases import Claim, Lease, Leases, Pace
from reconciler.runtime.config import Config

log = logging.getLogger(__name__)

EVERY_NAMESPACE = "*"


def job_lease(config: Config) -> str:
    """A namespace's name has no dots, so none of these collides with a shard's."""
    return f"stormray.ns.{config.namespace}" if config.namespace else "stormray"


def lease_notes(config: Config) -> dict[str, str]:
    return {keys.LEASE_SCOPE: config.namespace or EVERY_NAMESPACE, keys.LEASE_JOB: config.job}


class Election:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.scope = config.namespace or EVERY_NAMESPACE
        self._leases = Leases(config.access, Pace(config.lease_seconds))
        self._claim = Claim(
            self._leases, config.lease_namespace, job_lease(config), config.job, {keys.LEASE: "job"}
        )
        self._marked = False
        self._confined = False
        # The job that this one is waiting for, if any.
        self.rival = ""

    @property
    def leading(self) -> bool:
        return self._marked and time.monotonic() < self._claim.until

    async def run(self) -> None:
        async with self._leases.client:
            try:
                while True:
                    try:
                        await (self._renew() if self._marked else self._contend())
                    except KubeError as error:
                        log.warning("the Lease %s: %s", job_lease(self._config), error)
                    await asyncio.sleep(self._leases.pace.period * random.uniform(0.8, 1))
            finally:
                self._marked = False
                await self._claim.release()

    async def _hold(self, mark: Literal["true", "false"]) -> bool:
        """True if the Lease has been ours throughout. After a gap, another job may have come between."""
        until = self._claim.until
        held = await self._claim.hold(
            lease_notes(self._config) | {keys.LEASE_LEADING: mark}, may_take=mark == "false"
        )
        return held and time.monotonic() < until

    async def _renew(self) -> None:
        if not (self.leading and await self._hold("true")):
            self._marked = False
            log.warning("no longer leading: the Lease %s was not renewed in time", job_lease(self._config))
            await self._contend()

    async def _contend(self) -> None:
        if not await self._job_in_the_way():
            await self._hold("false")
            rivals = await self._rivals()
            if not rivals and time.monotonic() < self._claim.until and await self._hold("true"):
                self._marked, self.rival = True, ""
                log.info("leading, as %s", self._config.job)

    async def _job_in_the_way(self) -> bool:
        jobs = [each for each in await self._rivals() if each.holder == each.note(keys.LEASE_JOB)]
        if jobs:
            await self._claim.release()
            if self.rival != jobs[0].holder:
                log.info("standing by: %s holds the Lease %s/%s", jobs[0].holder, *jobs[0].key)
        self.rival = jobs[0].holder if jobs else ""
        return bool(jobs)

    async def _rivals(self) -> list[Lease]:
        ours = self._config.namespace
        held = [
            lease
            for lease in await self._list()
            if lease.holder
            and lease.note(keys.LEASE_JOB) != self._config.job
            and (ours is None or lease.note(keys.LEASE_SCOPE) in (ours, EVERY_NAMESPACE))
        ]
        for lease in filter(self._leases.is_free, held):
            await self._evict(lease)
        return [lease for lease in held if not self._leases.is_free(lease)]

    async def _evict(self, expired: Lease) -> None:
        """So that a delayed renewal cannot revive it, and our shards need not wait for it again."""
        try:
            await self._leases.vacate(expired)
        except ApiError as error:
            if error.code != 403:
                raise

    async def _list(self) -> list[Lease]:
        """Jobs may keep their Leases in different namespaces, so look in all unless that is forbidden."""
        try:
            return await self._leases.labelled(None, keys.LEASE)
        except ApiError as error:
            if error.code != 403:
                raise
        if not self._confined:
            self._confined = True
            log.info(
                "may not list all Leases, so only jobs with Leases in %s are excluded",
                self._config.lease_namespace,
            )
        return await self._leases.labelled(self._config.lease_namespace, keys.LEASE)
