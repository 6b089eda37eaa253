"""The parent's side of the guard: a private folder and the programs that run in it."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

import psutil

from stormray.sandbox.errors import SandboxError

_GUARD = Path(__file__).with_name("guard.py")


class Processes:
    """The programs that the guard runs for this process, by name."""

    def __init__(
        self, folder: Path, guard: int, orders: asyncio.StreamWriter, exits: asyncio.StreamReader
    ) -> None:
        self.folder = folder
        self._guard = guard
        self._requests = orders
        self._exits = exits
        self._commands: dict[str, list[str]] = {}
        self._killed: dict[str, asyncio.Event] = {}

    def start(self, name: str, program: Path, flags: Mapping[str, object]) -> None:
        self._commands[name] = [str(program), *(f"--{k.lstrip('-')}={value}" for k, value in flags.items())]
        self._send(name, *self._commands[name])

    def ids(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for child in psutil.Process(self._guard).children():
            with contextlib.suppress(psutil.NoSuchProcess):
                words = child.cmdline()
                found |= {name: child.pid for name, command in self._commands.items() if command == words}
        return found

    def send_signal(self, name: str, number: signal.Signals) -> None:
        self._send(name, int(number))

    async def kill(self, name: str) -> None:
        if name not in self._killed:
            self._killed[name] = asyncio.Event()
            self.send_signal(name, signal.SIGKILL)
        await self._killed[name].wait()

    async def restart(self, name: str) -> None:
        await self.kill(name)
        if self._killed.pop(name, None):
            self._send(name, *self._commands[name])

    def _send(self, *words: str | int) -> None:
        self._requests.write(json.dumps(words).encode() + b"\n")

    async def watch(self) -> None:
        """Raises as soon as a program exits, unless `kill` ended it."""
        while line := await self._exits.readline():
            name, status = line.decode().split()
            if name not in self._killed:
                raise SandboxError(
                    f"the sandbox's {name} exited with status {status}: {self.last_words(name)}"
                )
            self._killed[name].set()
        raise SandboxError("the sandbox's guard process was stopped")

    def last_words(self, name: str) -> str:
        try:
            lines = (self.folder / f"{name}.log").read_text(errors="replace").strip().splitlines()
        except OSError:
            lines = []
        return lines[-1][:400] if lines else "it logged nothing"


@contextlib.asynccontextmanager
async def guarded_processes() -> AsyncIterator[Processes]:
    folder = Path(tempfile.mkdtemp(prefix="stormray-sandbox-"))
    try:
        guard = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-S", _GUARD, folder),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            # ETCD_*, KUBERNETES_* and proxy variables would each redirect a program.
            env={"HOME": str(folder)}
            | {k: v for k, v in os.environ.items() if k.endswith(("LIBRARY_PATH", "GOGC"))},
            # Ctrl-C reaches only the parent, which may still need the API server while it stops.
            start_new_session=True,
        )
        assert guard.stdin is not None
        assert guard.stdout is not None
        try:
            yield Processes(folder, guard.pid, guard.stdin, guard.stdout)
        finally:
            guard.stdin.close()
            if await guard.wait() != 0:  # It was killed, and left its children behind.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(guard.pid, signal.SIGKILL)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
