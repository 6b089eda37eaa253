"""What a load run measured, as versioned JSON. Every benchmark writes it, and every report reads it."""

import codecs
import math
import os
import platform
import shlex
import statistics
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Annotated, Final, Literal

import msgspec
from msgspec import Meta, Struct

from reconciler.api.errors import StormrayError, one_line

FORMAT: Final = 1
OURS: Final = "stormray"
# The same controller, for services without a drain.
NO_DRAIN: Final = "no-drain"
# Another commit or installation of Stormray.
REFERENCE: Final = "reference"
# The contenders that a controller is measured against.
BASELINES: Final = ("deployment", "bare", "affinity", NO_DRAIN, REFERENCE)
# Those whose versions a report records.
LIBRARIES: Final = ("stormray", "ray", "aiohttp", "msgspec", "numpy")
# The figure that reports plot as throughput.
THROUGHPUT: Final = "pods_per_second"
# The figure that counts lost requests. Followed by a space and a phase, it counts that phase's.
LOST_REQUESTS: Final = "lost"
# In a sample, all of the controller's processes together.
TREE: Final = "tree"
# The memory of those processes that no file backs.
ANONYMOUS: Final = "anonymous"

Better = Literal["higher", "lower", "neither"]
# Bounded, so that sums and ratios of what a file holds stay finite.
Number = Annotated[float, Meta(ge=-1e18, le=1e18)]
Amount = Annotated[float, Meta(ge=0, le=1e18)]
Count = Annotated[int, Meta(ge=0, le=10**18)]
Name = Annotated[str, Meta(min_length=1)]


class Figure(Struct, frozen=True, omit_defaults=True):
    """One measured number, with its unit and the direction that is better."""

    value: Number
    unit: str
    better: Better
    # A change of this much or less, in `unit`, is never a regression: the resolution of the measurement.
    noise: Amount = 0.0


class Usage(Struct, omit_defaults=True):
    """One process, over the measured part of a run."""

    cpu_seconds: Amount = 0.0
    memory_bytes: Count = 0
    # Objects in its caches, by resource.
    cached: dict[str, Count] = {}


class Sample(Struct):
    """Memory at one moment of a long run."""

    # Since the run began.
    seconds: Amount
    pods: Count
    # Resident memory by actor, the proportional set size of `TREE`, and `ANONYMOUS`.
    memory_bytes: dict[str, Count]


class Packing(Struct):
    """Groups, by how many of their pods run: all, some or none."""

    whole: Count = 0
    partial: Count = 0
    unplaced: Count = 0


class Run(Struct, kw_only=True):
    """One repeat of one scenario by one contender.

    Tables and comparisons use `figures` alone. The fields after it are what the page plots.
    """

    scenario: Name
    # stormray, bare, deployment, affinity...
    contender: Name
    repeat: Count = 0
    seed: int = 0
    # What was asked for, and so is the same in each repeat: services, pods, nodes, shards...
    sizes: dict[str, Count] = {}
    replayed: bool = False
    finished: bool
    # Why it did not finish.
    problem: str = ""
    figures: dict[Name, Figure] = {}
    ready_seconds: list[Amount] = []
    # By name. Those of shards begin with "shard".
    actors: dict[str, Usage] = {}
    # By verb, and then by resource.
    api_calls: dict[str, dict[str, Count]] = {}
    packing: Packing | None = None
    samples: list[Sample] = []


class Hardware(Struct, frozen=True):
    """The machine that ran the harness."""

    cpu: str
    cores: Count
    memory_bytes: Count
    system: str


class Cluster(Struct, kw_only=True):
    """The cluster that a report's runs used."""

    # sandbox, kind or existing.
    target: str
    version: str = ""
    real_nodes: bool = False
    # Rate limits and workers, by program and then by flag. Empty where they are not known.
    limits: dict[str, dict[str, str]] = {}


class Origin(Struct):
    """Where the code of the contender `reference` came from."""

    # The value of --against.
    given: str
    # One of these is empty: the commit that a ref named, and the folder that held the packages.
    commit: str = ""
    path: str = ""
    versions: dict[str, str] = {}


class Report(Struct, kw_only=True):
    """The whole file: the runs of one command, and where they were measured."""

    format: int = FORMAT
    command: str
    date: str
    hardware: Hardware
    versions: dict[str, str] = {}
    # None if no cluster took part.
    cluster: Cluster | None = None
    # None without --against.
    reference: Origin | None = None
    runs: list[Run]


def new_report(cluster: Cluster | None = None, command: str | None = None) -> Report:
    """A report of this process's command on this machine, with no runs yet."""
    versions = {name: metadata.version(name) for name in LIBRARIES}
    return Report(
        command=command or shlex.join(["stormray-load", *sys.argv[1:]]),
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        hardware=this_machine(),
        versions={**versions, "python": platform.python_version()},
        cluster=cluster,
        runs=[],
    )


def this_machine() -> Hardware:
    cpu, info = platform.machine(), Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else ():
        if line.startswith("model name"):
            cpu = line.partition(":")[2].strip()
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 0
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return Hardware(cpu, cores, memory, f"{platform.system()} {platform.machine()}")


@dataclass(frozen=True)
class Case:
    """What the repeats of one measurement have in common."""

    scenario: str
    contender: str
    # Sorted by name.
    sizes: tuple[tuple[str, int], ...]
    replayed: bool


@dataclass(frozen=True)
class MedianRange:
    """The median, the lowest and the highest of a figure's repeats."""

    median: float
    low: float
    high: float
    count: int

    @classmethod
    def of(cls, values: Iterable[float]) -> "MedianRange":
        ordered = sorted(values)
        return cls(statistics.median(ordered), ordered[0], ordered[-1], len(ordered))


@dataclass(frozen=True)
class Summary:
    """The repeats of one case. Only those that finished count towards its figures."""

    case: Case
    finished: list[Run]
    unfinished: list[Run]

    @property
    def kinds(self) -> dict[str, Figure]:
        """A sample of each figure, for its unit, direction and noise."""
        return {name: figure for run in self.finished for name, figure in run.figures.items()}

    @property
    def figures(self) -> dict[str, MedianRange]:
        return {
            name: MedianRange.of(run.figures[name].value for run in self.finished if name in run.figures)
            for name in self.kinds
        }


def summarise(runs: Iterable[Run]) -> dict[Case, Summary]:
    """In the order in which each case first ran."""
    summaries: dict[Case, Summary] = {}
    for run in runs:
        case = Case(run.scenario, run.contender, tuple(sorted(run.sizes.items())), run.replayed)
        summary = summaries.setdefault(case, Summary(case, [], []))
        (summary.finished if run.finished else summary.unfinished).append(run)
    return summaries


class _Header(Struct):
    format: int


def read(path: str | Path) -> Report:
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise StormrayError(f"cannot read {path}: {error.strerror}") from error
    try:
        # PowerShell's redirection writes UTF-16.
        text = content.decode("utf-16" if content[:2] in (codecs.BOM_LE, codecs.BOM_BE) else "utf-8-sig")
        if not text.strip():
            raise ValueError("it is empty")
        if (found := msgspec.json.decode(text, type=_Header).format) != FORMAT:
            raise StormrayError(f"{path} is a report of format {found}, and this version reads only {FORMAT}")
        report = msgspec.json.decode(text, type=Report)
        _check(report)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise StormrayError(f"{path} is not a stormray-load report: {one_line(error)}") from error
    return report


def write(report: Report, path: str | Path) -> None:
    try:
        _check(report)
    except ValueError as error:
        raise StormrayError(f"cannot write {path}: {error}") from error
    replace_file(path, msgspec.json.format(msgspec.json.encode(report), indent=1) + b"\n")


def replace_file(path: str | Path, content: bytes) -> None:
    """A reader, or a run that is killed, sees the old file or the new one and never a part."""
    try:
        if Path(path).exists() and not Path(path).is_file():  # Such as /dev/stdout.
            Path(path).write_bytes(content)
            return
        real = Path(path).resolve()
        draft = real.with_name(f".stormray-load-{os.getpid()}.tmp")
        try:
            draft.write_bytes(content)
            draft.replace(real)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise StormrayError(f"cannot write {path}: {error.strerror}") from error


def _check(report: Report) -> None:
    meanings: dict[tuple[str, str], tuple[str, str]] = {}
    for run in report.runs:
        for name, figure in run.figures.items():
            if not math.isfinite(figure.value):
                raise ValueError(f"figure {name} of {run.scenario} is {figure.value}")
            meaning = (figure.unit, figure.better)
            if meanings.setdefault((run.scenario, name), meaning) != meaning:
                raise ValueError(f"figure {name} of {run.scenario} has two units or two directions")
