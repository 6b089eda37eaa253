"""The `stormray run` processes of one run: a leader, and a standby with another shard count."""

import asyncio
import contextlib
import re
import time
from collections.abc import Iterator

import psutil

from load_tests.chaos.gateway import Gateway
from load_tests.reference.installation import import_env
from stormray.launch import ControllerProcess

MOST_SHARDS = 3


class ControllerJob(ControllerProcess):
    """One `stormray run`, whose driver and actors can be found as processes."""

    def __init__(self, name: str, kubeconfig: str, shards: int, flags: list[str]) -> None:
        super().__init__(kubeconfig, "--shards", str(shards), *flags, env=import_env())
        self.name, self.shards = name, shards

    @property
    def lapses(self) -> int:
        """How often it or one of its actors has stopped working because a Lease was not renewed in time."""
        return self.log.count("not renewed in time")

    def process(self, part: str) -> psutil.Process | None:
        """Of `driver`, `placement` or `shard-N`. Never one that is not this job's."""
        if not self.running:
            return None
        started = re.findall(rf"started {part} as process (\d+)", self.log)
        with contextlib.suppress(psutil.NoSuchProcess):
            driver = psutil.Process(self.pid)
            if part == "driver":
                return driver
            for child in driver.children(recursive=True):
                if [str(child.pid)] == started[-1:] and child.status() != psutil.STATUS_ZOMBIE:
                    return child
        return None


@contextlib.contextmanager
def frozen(process: psutil.Process) -> Iterator[None]:
    with contextlib.suppress(psutil.NoSuchProcess):
        process.suspend()
    try:
        yield
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):  # Its supervisor may have replaced it.
            process.resume()


class ControllerJobs:
    """All the jobs that one seed has started."""

    def __init__(self, gateway: Gateway, flags: list[str], shards: int) -> None:
        self._gateway, self._flags, self._shards = gateway, flags, shards
        self.all: list[ControllerJob] = []
        # Those that no fault has ended.
        self.kept: list[ControllerJob] = []

    async def add(self) -> ControllerJob:
        name = f"job-{len(self.all) + 1}"
        while self._shards in (job.shards for job in self.kept):
            self._shards = self._shards % MOST_SHARDS + 1
        job = ControllerJob(name, self._gateway.issue(name), self._shards, self._flags)
        self._gateway.shards[name] = job.shards
        await job.start()
        self.all.append(job)
        self.kept.append(job)
        return job

    @property
    def leader(self) -> ControllerJob | None:
        name = self._gateway.leases.leader(time.monotonic())
        return next((job for job in self.kept if job.name == name), None)

    async def close(self) -> None:
        self.kept.clear()
        await asyncio.gather(*(job.kill() for job in self.all))
