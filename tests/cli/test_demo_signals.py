"""Interrupting the demo leaves no process and no folder."""

import asyncio
import os
import signal
import sys
from pathlib import Path

import psutil

from tests.cli.workloads import role, service, written
from tests.support.command import alive
from tests.support.waiting import eventually


async def test_ctrl_c_while_it_waits_for_pods(tmp_path):
    never_ready = written(tmp_path, service(role(schedulerName="absent")))
    demo = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "stormray", "demo", "-f", never_ready),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        start_new_session=True,
    )
    try:
        await demo.stdout.readuntil(b"Applied")
        processes = psutil.Process(demo.pid).children(recursive=True)
        folders = [Path(each.cwd()) for each in processes if each.name() in ("etcd", "raylet")]
    finally:
        os.killpg(demo.pid, signal.SIGINT)
        _, stderr = await demo.communicate()
    assert (demo.returncode, stderr) == (130, b"")
    await eventually(lambda: not alive(processes), timeout=5)
    assert [folder.exists() for folder in folders] == [False, False]
