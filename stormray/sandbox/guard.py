"""Runs the sandbox's programs, and ends them when its own standard input closes.

The kernel closes that pipe however the parent dies, `kill -9` included, and on every platform. The guard
is started as a script and imports only the standard library.

Input: one JSON array a line, `[name, program, arguments...]` to start a program or `[name, number]` to
signal it. Output: `name status` when a program exits.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import threading


def _report_exit(name: str, child: "subprocess.Popen[bytes]") -> None:
    _say(name, child.wait())


def _say(name: str, status: int) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), f"{name} {status}\n".encode())


def main(folder: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    children: dict[str, subprocess.Popen[bytes]] = {}
    try:
        for line in sys.stdin:
            name, *command = json.loads(line)
            if isinstance(command[0], int):
                children[name].send_signal(command[0])
                continue
            with open(os.path.join(folder, f"{name}.log"), "ab") as log:
                try:
                    child = subprocess.Popen(
                        command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
                    )
                except OSError as error:
                    log.write(str(error).encode())
                    log.flush()
                    _say(name, 126)
                    continue
            children[name] = child
            threading.Thread(target=_report_exit, args=(name, child), daemon=True).start()
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        # Their data is about to be deleted, so a graceful stop would only be slower.
        for child in children.values():
            child.kill()
        for child in children.values():
            child.wait()
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    os.umask(0o077)
    main(sys.argv[1])
