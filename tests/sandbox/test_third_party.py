"""Tests of other projects' files skip only where there is no folder of them."""

import os
import shutil
import subprocess

import pytest

from tests.support import third_party
from tests.support.shipped import ROOT


def ending(folder, monkeypatch):
    """How a test that asks for `*.yaml` ends. A skip that got out would skip the caller too."""
    monkeypatch.setattr(third_party, "FOLDER", folder)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match=r"\*\.yaml") as raised:
        third_party.documents("*.yaml")
    return raised.type


def test_a_missing_folder_skips_and_a_missing_file_fails(tmp_path, monkeypatch):
    assert ending(tmp_path / "absent", monkeypatch) is pytest.skip.Exception
    assert ending(tmp_path, monkeypatch) is pytest.fail.Exception
    for name in ("b.yaml", "a.yaml", "c.json"):
        (tmp_path / name).touch()
    assert third_party.paths("*.yaml") == [tmp_path / "a.yaml", tmp_path / "b.yaml"]


@pytest.mark.parametrize("there", [True, False])
def test_ci_gives_the_tests_the_folder_beside_the_clone_whatever_the_environment_says(tmp_path, there):
    """The real script, with programs that only print the variable and then fail `make test`."""
    clone, data = tmp_path / "clone", tmp_path / "shared" / "third-party"
    shutil.copytree(ROOT / ".ci", clone / ".ci")
    programs = clone / ".venv" / "bin"
    programs.mkdir(parents=True)
    for name in ("make", "python", "python3"):
        (programs / name).write_text(
            '#!/bin/sh\n[ "$1" != test ] || { echo "$STORMRAY_TEST_DATA"; exit 3; }\n'
        )
        (programs / name).chmod(0o755)
    if there:
        data.mkdir(parents=True)

    env = {"PATH": f"{programs}:{os.environ['PATH']}", "STORMRAY_TEST_DATA": "elsewhere"}
    done = subprocess.run([clone / ".ci" / "run"], env=env, capture_output=True, text=True)

    assert (done.returncode, done.stdout.strip()) == (3, str(data) if there else "elsewhere")
