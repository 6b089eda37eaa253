"""Reading the tree again and again, for `stormray status --watch`."""

import asyncio
import time
from collections.abc import Callable
from typing import NoReturn

from reconciler.kube.errors import KubeError, is_transient
from stormray.common.connection import ScopedClient
from stormray.common.terminal import print_notes
from stormray.status.tree import StatusRow, tree_of
from stormray.status.workloads import read_workloads

POLL_SECONDS = 1.0
# Each reading lists every pod, so on a large fleet the API server gets this many times as long to rest.
_REST = 4


async def watch_tree(
    scope: ScopedClient, name: str | None, on_change: Callable[[list[StatusRow]], None]
) -> NoReturn:
    """Once the first reading has worked, an outage of the API server only delays the next."""
    last: list[StatusRow] | None = None
    cut_off = False
    while True:
        began = time.monotonic()
        try:
            roots = tree_of(await read_workloads(scope, name))
        except KubeError as error:
            if last is None or not is_transient(error):
                raise
            print_notes([] if cut_off else [f"{error}; still watching"])
            cut_off, pause = True, POLL_SECONDS
        else:
            if roots != last or cut_off:
                on_change(last := roots)
            cut_off, pause = False, max(POLL_SECONDS, _REST * (time.monotonic() - began))
        await asyncio.sleep(pause)
