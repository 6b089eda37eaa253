"""Finds Prometheus and promtool, which only the tests need, or unpacks the distribution's.

conda-forge's package has no promtool. Debian's is unpacked and not installed, which needs no root and
starts no service.
"""

import platform
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from reconciler.api.errors import one_line
from stormray.sandbox import binaries
from stormray.sandbox.errors import SandboxError

# Each is also the name of a package, where the first does not hold both.
PROGRAMS = ("prometheus", "promtool")
_BRING_YOUR_OWN = "put prometheus and promtool on PATH"


@dataclass(frozen=True)
class Prometheus:
    """The paths of the Prometheus server and of promtool."""

    server: Path
    promtool: Path


def find_prometheus() -> Prometheus | None:
    """From PATH, else the user's cache."""
    for place in (None, _cache()):
        found = [Path(path).absolute() for name in PROGRAMS if (path := shutil.which(name, path=place))]
        if len(found) == len(PROGRAMS):
            return Prometheus(*found)
    return None


def ensure_prometheus() -> Prometheus:
    if found := find_prometheus():
        return found
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        raise SandboxError(f"Prometheus can be fetched only with apt-get: {_BRING_YOUR_OWN}")
    folder = _cache()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="fetching-", dir=folder.parent) as work:
            for program in _unpack(Path(work)):
                program.rename(folder / program.name)
    except (OSError, subprocess.CalledProcessError) as error:
        said = str(getattr(error, "stderr", "")).strip().rpartition("\n")[2] or one_line(error)
        raise SandboxError(f"cannot fetch Prometheus into {folder} ({said}): {_BRING_YOUR_OWN}") from error
    return Prometheus(*(folder / name for name in PROGRAMS))


def _cache() -> Path:
    return binaries.cache_prefix().with_name(f"prometheus-{platform.machine()}")


def _unpack(work: Path) -> list[Path]:
    def run(*command: str | Path) -> None:
        subprocess.run(
            command, cwd=work, check=True, capture_output=True, text=True, stdin=subprocess.DEVNULL
        )

    # The machine's own package lists may be missing or old, and only root can renew them.
    (work / "lists/partial").mkdir(parents=True)
    apt = ("apt-get", "-o", f"Dir::State::Lists={work}/lists", "-o", f"Dir::Cache={work}")
    run(*apt, "update")
    programs = [work / "usr/bin" / name for name in PROGRAMS]
    for program in programs:
        if not program.exists():
            run(*apt, "download", program.name)
            for package in work.glob(f"{program.name}_*.deb"):
                run("dpkg-deb", "--extract", package, work)
    return programs
