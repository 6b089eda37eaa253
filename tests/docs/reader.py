"""Someone who pastes the manual's commands into a shell, from a copy of the checkout."""

import asyncio
import contextlib
import os
import shutil
import signal
import sys
from collections.abc import Iterable
from pathlib import Path

import yaml

from stormray.sandbox import Sandbox
from tests.docs.pages import ROOT, Excerpt

SECONDS = 200


class Reader:
    """Its kubeconfig and its kubectl are the sandbox's, and its home is `folder`."""

    def __init__(self, sandbox: Sandbox, folder: Path, namespace: str) -> None:
        self.folder = folder
        for name in ("dashboards", "manifests", "stormray/demo"):
            if (ROOT / name).exists():
                shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("*.py", "*.pyc"))
        shutil.copy(ROOT / "stormray/demo/service.yaml", folder)
        config = yaml.safe_load(Path(sandbox.kubeconfig).read_text())
        config["contexts"][0]["context"]["namespace"] = namespace
        (folder / "kubeconfig").write_text(yaml.safe_dump(config))
        programs = Path(sandbox.kubectl).parent, Path(sys.executable).parent, os.defpath
        self.variables = {
            "HOME": str(folder),
            "KUBECONFIG": str(folder / "kubeconfig"),
            "LANG": "C.UTF-8",
            "PATH": os.pathsep.join(map(str, programs)),
        }

    async def follow(self, statements: Iterable[Excerpt]) -> str:
        """Runs them in one shell, fails at the first that does, and returns what they printed."""
        script = "".join(f"echo '--- {each}'\n{{\n{each.text}\n}} || exit\n" for each in statements)
        shell = await asyncio.create_subprocess_exec(
            *("bash", "-u", "-o", "pipefail", "-c", script),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            cwd=self.folder,
            env=self.variables,
            start_new_session=True,
        )
        output = asyncio.create_task(shell.stdout.read())
        try:
            await asyncio.wait([output], timeout=SECONDS)
        finally:
            if not output.done():
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
        printed = (await output).decode()
        assert await shell.wait() == 0, f"status {shell.returncode} at {printed[printed.rfind('--- ') :]}"
        return printed
