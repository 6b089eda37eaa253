"""The failover benchmark runs, and the standby beats the restarted job. Its time is not judged here."""

import asyncio
import re
import sys

import pytest


@pytest.mark.long
async def test_the_warm_standby_follows_a_leader_that_is_killed_and_restarted():
    command = sys.executable, "-m", "load_tests.failover", "--trials", "1", "--lease-duration", "6"
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    said = (await process.communicate())[0].decode()

    trial = re.match(r"Trial 1: the standby replaced a pod (\S+) s after the kill", said)
    assert trial, said
    assert float(trial[1]) > 6 * 2 / 3, "it wrote while the dead leader's last renewal still held"
    assert f"within 7.5 s in {1 - process.returncode} of 1 trials" in said
