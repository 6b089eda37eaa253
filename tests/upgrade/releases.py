"""Released versions of Stormray, unpacked from the repository's history, and the working tree as one more."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.support.command import Controller, stormray
from tests.support.shipped import ROOT

# The commit of each release. The working tree must be able to succeed every one.
RELEASES = ("23d3f39",)

# Added to a release's `reconciler` package, so that each process which imports it leaves its ID.
_REGISTER = """
import os, pathlib
(pathlib.Path(__file__).parents[1] / "importers" / str(os.getpid())).touch()
"""


@dataclass(frozen=True)
class Version:
    folder: Path

    @property
    def env(self):
        """Puts it ahead of whichever version is installed."""
        return {"PYTHONPATH": str(self.folder)}

    def crds(self):
        paths = sorted((self.folder / "manifests" / "crds").glob("*s.yaml"))
        return [yaml.safe_load(path.read_bytes()) for path in paths]

    def controller(self, kubeconfig):
        return Controller(kubeconfig, "--shards", "2", "--log-format", "json", env=self.env)

    async def command(self, sandbox, *arguments):
        return await stormray(*arguments, env=self.env | {"KUBECONFIG": sandbox.kubeconfig})

    def script(self, path):
        """What the script prints when it is run on this version."""
        done = subprocess.run([sys.executable, "-P", path], env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def importers(self):
        """The IDs of the processes that have run this release's controller code."""
        return {int(path.name) for path in (self.folder / "importers").iterdir()}


WORKING_TREE = Version(ROOT)


def unpack(commit, folder):
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True)
    assert archive.returncode == 0, f"this needs a clone with its whole history: {archive.stderr.decode()}"
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    (folder / "importers").mkdir()
    with (folder / "reconciler" / "__init__.py").open("a") as package:
        package.write(_REGISTER)
    return Version(folder)
