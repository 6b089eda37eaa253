"""An actor's resident memory follows what it holds."""

import subprocess
import sys

import pytest

# In a process of its own, because a host takes over logging and the garbage collector.
FRAGMENTED_ACTOR = """
import asyncio, logging, psutil
from types import SimpleNamespace
from actors import host
from tests.support.waiting import eventually

async def main():
    host.TRIM_SECONDS, resident = 0.01, lambda: psutil.Process().memory_info().rss >> 20
    await host.Host(SimpleNamespace(run=asyncio.Event().wait)).start({}, logging.INFO)
    for _ in range(2):
        blocks = [b"x" * (32 << 10) for _ in range(2048)]
        full = resident()
        blocks = blocks[15::16]
        await eventually(lambda: resident() < full - 32)

asyncio.run(main())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the holes are those of glibc's allocator")
def test_the_holes_between_live_blocks_are_given_back_again_and_again():
    ended = subprocess.run([sys.executable, "-c", FRAGMENTED_ACTOR], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
