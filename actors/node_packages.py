"""A short Ray job that tells `stormray submit` what the cluster's nodes have installed.

`python -m actors.node_packages OLDEST_PYTHON SELECTOR PACKAGE...` prints one line of JSON after `MARK`.
Until it has checked the version, it must run on any Python, and it never needs more than Ray.
"""

from __future__ import annotations

import contextlib
import json
import platform
import sys
from importlib import metadata
from typing import Any

MARK = "census: "
ANSWER_SECONDS = 60.0


def installed(packages: list[str]) -> dict[str, str]:
    versions = {}
    for package in packages:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _ask_nodes(selector: str, packages: list[str]) -> list[dict[str, str]]:
    """This node, which will run the driver, and those that may run actors."""
    import asyncio

    import ray

    from actors.nodes import answers, eligible, live_nodes
    from actors.selector import RayNodeSelector

    ray.init(log_to_driver=False)
    here = ray.get_runtime_context().get_node_id()
    others = [node for node in eligible(live_nodes(), RayNodeSelector([selector])) if node.id != here]
    task: Any = ray.remote(installed)
    calls = [
        task.options(num_cpus=0, max_retries=0, **node.options).remote(packages)
        for node in others
        if asyncio.run(answers(node))
    ]
    found = [installed(packages)]
    for call in ray.wait(calls, num_returns=len(calls), timeout=ANSWER_SECONDS)[0] if calls else ():
        # A node that dies meanwhile will run no actor either.
        with contextlib.suppress(ray.exceptions.RayError):
            found.append(ray.get(call))
    return found


def report(oldest_python: str, selector: str, *packages: str) -> dict[str, Any]:
    if sys.version_info < tuple(map(int, oldest_python.split("."))):
        version = platform.python_version()
        return {"problem": f"it runs Python {version}, and Stormray needs {oldest_python} or later"}
    from actors.versions import mismatch
    from reconciler.api.errors import one_line

    try:
        return {"nodes": _ask_nodes(selector, list(packages))}
    except Exception as error:
        if isinstance(error, ImportError) or mismatch(error):
            return {"problem": f"the `python` on its PATH, {sys.executable}, is not the one that runs Ray"}
        return {"problem": one_line(error)}


if __name__ == "__main__":
    print(MARK + json.dumps(report(*sys.argv[1:])))
