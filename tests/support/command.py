"""The real `stormray` command, run as a user runs it."""

import asyncio
import contextlib
import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from stormray.launch import ControllerProcess
from stormray.sandbox import Sandbox


@dataclass(frozen=True)
class Scrape:
    text: str

    def samples(self, name: str, **labels: str) -> list[Sample]:
        return [
            sample
            for family in text_string_to_metric_families(self.text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]

    def total(self, name: str, **labels: str) -> float:
        """The sum of the series that have these labels. A misspelt name fails instead of reading as 0."""
        assert self.samples(name), f"no series is named {name}"
        return sum(sample.value for sample in self.samples(name, **labels))


class Controller(ControllerProcess):
    """`async with Controller(kubeconfig, "--shards", "2") as controller:` enters once /readyz answers."""

    async def ready(self) -> None:
        try:
            await super().ready()
        except Exception as error:
            error.add_note(self.log)
            raise

    async def metrics(self) -> Scrape:
        status, text = await self.get("/metrics")
        assert status == 200, text
        return Scrape(text)

    def actor_pid(self, name: str) -> int:
        """The newest process of `placement` or `shard-N`."""
        return int(re.findall(rf"started {name} as process (\d+)", self.log)[-1])

    def descendants(self) -> list[psutil.Process]:
        return psutil.Process(self.pid).children(recursive=True)


def alive(processes: list[psutil.Process]) -> list[psutil.Process]:
    """Those still running. An orphan that has exited stays a zombie where nothing reaps it."""

    def runs(process: psutil.Process) -> bool:
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(runs, processes))


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def complaint(self) -> str:
        """The one line of a command that failed as it should."""
        assert self.status > 0, self
        assert re.fullmatch(r"stormray: .+\n", self.stderr), self.stderr
        return self.stderr.strip()


async def stormray(
    *arguments: object, env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> Outcome:
    """Run a command to its end, out of reach of the ambient kubeconfig."""
    ambient = {k: v for k, v in os.environ.items() if not k.startswith(("STORMRAY_", "RAY_"))}
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "stormray", *map(str, arguments)),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        env=ambient | {"KUBECONFIG": "/nonexistent/kubeconfig"} | dict(env or {}),
        cwd=cwd,
    )
    try:
        stdout, stderr = await process.communicate()
    finally:
        if process.returncode is None:
            process.terminate()
    return Outcome(await process.wait(), stdout.decode(), stderr.decode())


@contextlib.contextmanager
def paused(sandbox: Sandbox, program: str) -> Iterator[None]:
    """Suspends one of the sandbox's own programs."""
    (process,) = [
        each
        for each in psutil.process_iter(["name", "cmdline"])
        if each.info["name"] == program and str(sandbox.folder) in " ".join(each.info["cmdline"] or ())
    ]
    process.suspend()
    try:
        yield
    finally:
        process.resume()
