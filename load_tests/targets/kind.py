"""Creating and deleting a kind cluster. Its kubeconfig is our own file, and our record of having made it."""

import asyncio
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import platformdirs

from reconciler.api.errors import StormrayError
from reconciler.api.selectors import is_dns_label

CONFIG = Path(__file__).with_name("kind.yaml")
# The release that the config's node image was built for.
OLDEST_KIND = (0, 31)
# With "-control-plane" after it, it has to be a host name.
_LONGEST_NAME = 49


def kubeconfig_of(name: str) -> Path:
    if not is_dns_label(name) or len(name) > _LONGEST_NAME:
        raise StormrayError(
            f"{name!r} cannot name a kind cluster: use up to {_LONGEST_NAME} of lower case, digits and '-'"
        )
    return platformdirs.user_state_path("stormray") / "kind" / f"{name}.kubeconfig"


def created(name: str) -> Path:
    path = kubeconfig_of(name)
    if not path.is_file() or not path.stat().st_size:
        raise StormrayError(
            f"there is no kind cluster {name} yet; run `stormray-load kind create --name {name}`"
        )
    return path


async def create_cluster(name: str, config: Path = CONFIG) -> Path:
    path = kubeconfig_of(name)
    found = re.search(r"v(\d+)\.(\d+)", await _kind(path, "version"))
    if found and (int(found[1]), int(found[2])) < OLDEST_KIND:
        raise StormrayError(f"kind is {found[0]}, and the node image needs v0.{OLDEST_KIND[1]} or later")
    if await _exists(name):
        fix = "use it, or delete it first" if path.exists() else "choose another --name"
        raise StormrayError(f"a kind cluster named {name} already exists; {fix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.touch(0o600)
    except OSError as error:
        raise StormrayError(f"cannot write {path}: {error.strerror}") from error
    flags = (f"--name={name}", f"--config={config}", f"--kubeconfig={path}", "--wait=5m")
    try:
        await _kind(path, "create", "cluster", *flags, show=True)
    except asyncio.CancelledError:  # kind clears up after its own failures, but not after a signal.
        await delete_cluster(name)
        raise
    except StormrayError:
        path.unlink(missing_ok=True)
        raise
    return path


async def delete_cluster(name: str) -> bool:
    """False if there was none."""
    path = kubeconfig_of(name)
    if exists := await _exists(name):
        if not path.exists() or await _is_namesake(name, path):
            raise StormrayError(f"stormray-load did not create the kind cluster {name}, and leaves it alone")
        await _kind(path, "delete", "cluster", f"--name={name}", f"--kubeconfig={path}", show=True)
    path.unlink(missing_ok=True)
    return exists


async def _exists(name: str) -> bool:
    return name in (await _kind(kubeconfig_of(name), "get", "clusters")).splitlines()


async def _is_namesake(name: str, path: Path) -> bool:
    """Whether ours was deleted some other way, and someone has taken its name since."""
    authority = re.compile(r"certificate-authority-data: (\S+)")
    if not (ours := authority.search(path.read_text())):
        return False  # Its creation was cut short.
    theirs = authority.search(await _kind(path, "get", "kubeconfig", f"--name={name}"))
    return theirs is None or theirs[1] != ours[1]


async def _kind(kubeconfig: Path, *words: str, show: bool = False) -> str:
    """With `show`, kind's progress and errors go to the terminal."""
    if not (program := shutil.which("kind")):
        raise StormrayError("kind is not on PATH; see https://kind.sigs.k8s.io for how to install it")
    process = await asyncio.create_subprocess_exec(
        program,
        *words,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=None if show else subprocess.PIPE,
        env=os.environ | {"KUBECONFIG": str(kubeconfig)},
        # Ctrl-C reaches only us, so that it is never taken for a failure that kind has cleared up after.
        start_new_session=True,
    )
    try:
        output, errors = await process.communicate()
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGTERM)
            await process.wait()
    if process.returncode:
        said = " ".join((errors or b"").decode(errors="replace").split())[:400] or "see its message above"
        raise StormrayError(f"`kind {' '.join(words[:2])}` failed: {said}")
    return output.decode(errors="replace")
