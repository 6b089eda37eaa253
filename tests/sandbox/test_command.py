"""`stormray sandbox`, run as a user runs it."""

import asyncio
import json
import os
import re
import signal
import sys
from asyncio.subprocess import PIPE
from pathlib import Path

import pytest

from stormray.sandbox import GPU
from tests.sandbox.processes import processes_of
from tests.support.waiting import eventually

pytestmark = pytest.mark.long

STORMRAY = Path(sys.executable).with_name("stormray")


@pytest.fixture
async def command(tmp_path):
    """The running command, whose private folder is the only thing in `tmp_path`."""
    process = await asyncio.create_subprocess_exec(
        *(STORMRAY, "sandbox", "--zones", "2", "--racks", "1", "--nodes", "3", "--gpus", "4"),
        stdout=PIPE,
        stderr=PIPE,
        env=os.environ | {"TMPDIR": str(tmp_path), "ETCD_NAME": "ambient"},
        start_new_session=True,
    )
    yield process
    if process.returncode is None:
        process.kill()
        await process.wait()


async def ready(command) -> str:
    return (await command.stdout.readuntil(b"Ctrl-C")).decode()


async def booting(tmp_path) -> Path:
    return (await eventually(lambda: list(tmp_path.glob("*/kube-apiserver.log"))))[0].parent


async def test_it_says_how_to_use_kubectl_and_ctrl_c_leaves_nothing(command, tmp_path):
    setup = "\n".join(re.findall(r"^  ((?:export|alias) .*)", await ready(command), re.MULTILINE))
    folder = await booting(tmp_path)
    script = f"{setup}\nkubectl --cache-dir {folder}/cache get nodes,stormservices -o json"
    # With no PATH, only the kubectl that the command named can run.
    shell = await asyncio.create_subprocess_exec(
        "/bin/sh", "-c", script, stdout=PIPE, env={"PATH": str(folder)}
    )
    listed = json.loads((await shell.communicate())[0])["items"]
    assert (shell.returncode, [node["status"]["allocatable"][GPU] for node in listed]) == (0, ["4"] * 6)
    assert len(processes_of(folder)) == 5

    os.killpg(command.pid, signal.SIGINT)

    _, errors = await command.communicate()
    assert (command.returncode, errors, processes_of(folder), folder.exists()) == (0, b"", [], False)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=lambda each: each.name)
async def test_a_signal_during_the_boot_leaves_nothing(command, tmp_path, stop):
    folder = await booting(tmp_path)
    command.send_signal(stop)
    _, errors = await command.communicate()
    assert (command.returncode, errors, processes_of(folder), folder.exists()) == (0, b"", [], False)


async def test_kill_9_leaves_nothing(command, tmp_path):
    folder = await booting(tmp_path)
    assert processes_of(folder)
    command.kill()
    await eventually(lambda: not processes_of(folder) and not folder.exists())


async def test_the_death_of_the_guard_is_one_line_and_leaves_nothing(command, tmp_path):
    folder = await booting(tmp_path)
    [guard] = [process for process in processes_of(folder) if process.ppid() == command.pid]
    guard.kill()
    _, errors = await command.communicate()
    assert (command.returncode, errors.count(b"\n")) == (1, 1)
    assert b"guard process was stopped" in errors
    await eventually(lambda: not processes_of(folder) and not folder.exists())


async def test_the_death_of_a_program_ends_it_with_one_line(command, tmp_path):
    await ready(command)
    folder = await booting(tmp_path)
    [scheduler] = [process for process in processes_of(folder) if process.name() == "kube-scheduler"]
    scheduler.kill()
    _, errors = await command.communicate()
    assert (command.returncode, errors.count(b"\n"), processes_of(folder)) == (1, 1, [])
    assert b"kube-scheduler exited with status -9" in errors
