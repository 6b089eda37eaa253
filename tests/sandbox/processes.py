"""Finds a sandbox's processes."""

from pathlib import Path

import psutil


def processes_of(folder: Path) -> list[psutil.Process]:
    """The guard, which has the folder as its argument, and the programs that run in the folder."""
    return [
        process
        for process in psutil.process_iter(["cwd", "cmdline"])
        if (process.info["cwd"] or "").startswith(str(folder.resolve()))
        or (process.info["cmdline"] or [""])[-1] == str(folder)
    ]
