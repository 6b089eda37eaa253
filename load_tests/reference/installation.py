"""One copy of Stormray, and how to run its code and no other's."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from load_tests import results
from reconciler.api.errors import StormrayError

T = TypeVar("T")

# The folder that holds the packages of this process.
OWN_TREE = Path(__file__).parents[2]


def import_env(tree: Path = OWN_TREE) -> dict[str, str]:
    """The variables with which a child process imports Stormray from `tree`, whatever is installed."""
    return {"PYTHONPATH": os.pathsep.join(filter(None, (str(tree), os.environ.get("PYTHONPATH"))))}


@dataclass(frozen=True)
class Installation:
    """An interpreter, and where it is to find Stormray."""

    # What messages call it.
    name: str
    python: str
    # None leaves it to the interpreter's own environment.
    tree: Path | None
    # An empty one to run in. Ray's workers and `python -m` import from the working folder first.
    folder: Path

    @property
    def env(self) -> dict[str, str]:
        """The variables that put it ahead of an editable install, and of the caller's PYTHONPATH."""
        return import_env(self.tree) if self.tree else {"PYTHONPATH": ""}

    def execute(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                [self.python, "-P", *arguments],
                env=os.environ | self.env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
        except OSError as error:
            raise StormrayError(f"cannot run {self.python}: {error.strerror}") from error

    def measure(self, command: Sequence[object]) -> results.Run:
        """The one run of its own `stormray-load COMMAND`, which must end in the flag for a report's path."""
        with tempfile.TemporaryDirectory(prefix="stormray-load-") as folder:
            path = Path(folder, "report.json")
            done = self.execute("-m", "load_tests", *map(str, command), str(path))
            # A run that did not finish is in the report too, with its problem.
            if not (runs := results.read(path).runs if path.exists() else []):
                raise StormrayError(f"`stormray-load {command[0]}` of {self.name} failed: {last_line(done)}")
        return runs[-1]

    def ours(self) -> "Installation":
        """The code of this process, to be run in the same way."""
        return Installation("this installation", sys.executable, OWN_TREE, self.folder)


def last_line(done: subprocess.CompletedProcess[str]) -> str:
    line = done.stderr.strip().rpartition("\n")[2].removeprefix("stormray-load: ")
    return line or f"it exited with status {done.returncode}"


def in_turn(sides: Sequence[T], repeat: int) -> Sequence[T]:
    """Every other repeat is reversed, so that a machine whose speed drifts favours no side."""
    return sides[::-1] if repeat % 2 else sides
