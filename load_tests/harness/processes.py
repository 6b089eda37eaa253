"""What the system says of processes, whatever their own metrics leave out."""

import contextlib
import os
import sys
from collections.abc import Callable, Mapping

import psutil

from load_tests.results import Usage


def tree_memory(leader: int) -> int:
    """The proportional set size of a session's leader and all that it started. Only Linux has it; else 0.

    A page that N processes share counts as 1/N in each, so the sum counts no page twice.
    """
    return _sum_over_tree(leader, lambda process: process.memory_full_info().pss)


def anonymous_memory(leader: int) -> int:
    """The resident memory of the same processes that no file backs, which the kernel cannot drop at will."""

    def of(process: psutil.Process) -> int:
        memory = process.memory_info()
        return int(memory.rss - memory.shared)

    return _sum_over_tree(leader, of)


def _sum_over_tree(leader: int, size: Callable[[psutil.Process], int]) -> int:
    if sys.platform != "linux":
        return 0
    members, total = set(), 0
    with contextlib.suppress(psutil.NoSuchProcess):
        members = {each.pid for each in psutil.Process(leader).children(recursive=True)}
    for pid in psutil.pids():
        with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
            # One whose parent has gone is no longer a descendant, but is still in the session.
            if pid in members or os.getsid(pid) == leader:
                total += size(psutil.Process(pid))
    return total


def usage_of(programs: Mapping[str, int]) -> dict[str, Usage]:
    """CPU since their start and resident memory, of processes by name and of this one as `harness`."""
    found = {}
    for name, pid in {**programs, "harness": os.getpid()}.items():
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            times = process.cpu_times()
            found[name] = Usage(times.user + times.system, process.memory_info().rss)
    return found
