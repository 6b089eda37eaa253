"""Whether the Ray that is installed here will do, and that of a cluster to be joined."""

import asyncio
import platform
from importlib import metadata

from actors.cluster import ray_cluster
from reconciler.api.errors import StormrayError, one_line
from stormray.common.preflight import check_ray
from stormray.doctor.findings import Finding, Setup
from stormray.job.runtime_env import accepted_versions


async def check(setup: Setup) -> list[Finding]:
    try:
        here = judge(metadata.version("ray"), f"Python {platform.python_version()} here has")
    except metadata.PackageNotFoundError:
        return [Finding("failed", "Ray is not installed here", _install())]
    return [here, await _cluster(setup.ray_address)] if setup.ray_address else [here]


def judge(version: str, whose: str) -> Finding:
    accepted = accepted_versions("ray")
    if accepted.contains(version, prereleases=True):
        return Finding("ok", f"{whose} Ray {version}")
    return Finding("failed", f"{whose} Ray {version}, and Stormray needs {accepted}", _install())


def _install() -> str:
    return f"run `pip install 'ray[default]{accepted_versions('ray')}'` there"


async def _cluster(address: str) -> Finding:
    """Reached as `submit` would reach a URL, and as `run` would anything else. Neither starts an actor."""
    try:
        if address.startswith(("http://", "https://")):
            return await asyncio.to_thread(_dashboard, address.rstrip("/"))
        await check_ray(address)
        async with ray_cluster(address):
            return Finding("ok", f"the cluster at {address} accepts a driver from here")
    except StormrayError as error:
        problem, _, fix = one_line(error).partition("; ")
        otherwise = "give the head's GCS as HOST:6379, or its dashboard as http://HOST:8265"
        return Finding("failed", problem, fix or otherwise)


def _dashboard(url: str) -> Finding:
    if "@" in url:
        raise StormrayError("the dashboard's URL holds a password; give the token in RAY_AUTH_TOKEN_PATH")
    from actors.jobs import JobServer  # It imports Ray, which takes a second.

    return judge(JobServer(url).ray_version, f"the cluster at {url} runs")
