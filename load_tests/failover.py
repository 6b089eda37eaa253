"""`python -m load_tests.failover`: how long a fleet goes unreconciled after its leader is killed.

Two `stormray run` jobs share a sandbox. The leader gets SIGKILL and is started again, as a container would
be, and a pod of a planned group is deleted. The clock stops when that pod's replacement exists, which takes
the job's Lease, a shard's Lease, synced caches and an answer from placement.
"""

import asyncio
import contextlib
import os
import random
import re
import signal
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated

import typer

from load_tests.reference.installation import import_env
from reconciler.api import keys
from reconciler.api.errors import StormrayError
from reconciler.api.jsontypes import Json
from reconciler.kube.leases import Lease
from reconciler.kube.resources import LEASES, PODS, STORMSERVICES
from reconciler.runtime.config import Config
from reconciler.runtime.leadership.election import job_lease
from stormray.cli import PLAIN, run_app
from stormray.common.signals import run_or_exit
from stormray.launch import ControllerProcess
from stormray.sandbox import GPU, RACK, Sandbox, Topology

NAMESPACE = "default"
GROUPS, PODS_IN_GROUP = 4, 2
TIMEOUT_SECONDS = 180.0
POLL_SECONDS = 0.05
# A standby is due within this many of the Lease's durations: 15 s for the default.
TARGET = 1.25

_LEADS = re.compile(r"^stormray_leader\{.*\} 1", re.MULTILINE)

app = typer.Typer(**PLAIN)


@dataclass(frozen=True)
class FailoverResult:
    """Who took over after one kill of the leader, and how soon."""

    # Otherwise the restarted job leads.
    by_standby: bool
    # Seconds from the kill.
    led: float
    repaired: float

    def __str__(self) -> str:
        who = "the standby" if self.by_standby else "the restarted job"
        return f"{who} replaced a pod {self.repaired:.1f} s after the kill, and led from {self.led:.1f} s"


@app.command()
def failover(
    trials: Annotated[int, typer.Option(min=1, max=100, metavar="N", help="How many leaders to kill.")] = 5,
    lease_duration: Annotated[
        int, typer.Option(min=2, max=60, metavar="SECONDS", help="The controller's flag of that name.")
    ] = Config.lease_seconds,
    restart_after: Annotated[
        int, typer.Option(min=0, max=60, metavar="SECONDS", help="When the killed job is started again.")
    ] = 1,
) -> None:
    """Kill the leader, and time the standby's first repair. Status 1 if a trial misses the target."""
    results: list[FailoverResult] = []
    run_or_exit(_run(trials, lease_duration, restart_after, results))
    target = lease_duration * TARGET
    met = sum(each.by_standby and each.repaired <= target for each in results)
    print(f"The standby was reconciling within {target:g} s in {met} of {trials} trials.")
    raise typer.Exit(int(met < trials))


async def _run(trials: int, lease_seconds: int, restart_after: int, results: list[FailoverResult]) -> None:
    async with contextlib.AsyncExitStack() as stack:
        box = await stack.enter_async_context(Sandbox(Topology().build(), crds=True))

        async def start(delay: int = 0) -> ControllerProcess:
            await asyncio.sleep(delay)
            job = ControllerProcess(
                box.controller_kubeconfig, "--lease-duration", str(lease_seconds), env=import_env()
            )
            return await stack.enter_async_context(job)

        leader, standby = await start(), await start()
        await box.client.create(STORMSERVICES, _service())
        for number in range(1, trials + 1):
            await _until(lambda: _is_whole(box), "the fleet is not whole")
            # So that the kill falls anywhere between two renewals.
            await asyncio.sleep(random.uniform(0, lease_seconds / 12))
            os.kill(leader.pid, signal.SIGKILL)
            killed = time.monotonic()
            async with asyncio.TaskGroup() as tasks:
                restarted = tasks.create_task(start(restart_after), name="restart")
                await leader.wait()
                led, repaired = await _replace_a_pod(box)
                by_standby = bool(_LEADS.search((await standby.get("/metrics"))[1]))
                results.append(trial := FailoverResult(by_standby, led - killed, repaired - killed))
                print(f"Trial {number}: {trial}.", flush=True)
            fresh = restarted.result()
            leader, standby = (standby, fresh) if by_standby else (fresh, standby)


async def _replace_a_pod(box: Sandbox) -> tuple[float, float]:
    """Returns when another job came to lead, and when it had replaced the pod."""
    before, dead = await _pods(box), await _leader(box)
    await box.client.delete(PODS, NAMESPACE, min(before), grace=0)

    async def is_replaced() -> bool:
        return bool(await _pods(box) - before)

    async def is_led() -> bool:
        return await _leader(box) not in (dead, "")

    return await _until(is_led, "no job leads"), await _until(is_replaced, "no job has replaced the pod")


async def _leader(box: Sandbox) -> str:
    lease = Lease(await box.client.get(LEASES, Config.lease_namespace, job_lease(Config())), 0)
    return lease.holder if lease.annotation(keys.LEASE_LEADING) == "true" else ""


async def _pods(box: Sandbox, fields: str = "") -> set[str]:
    return {pod["metadata"]["name"] for pod in await box.client.list(PODS, NAMESPACE, fields=fields)}


async def _is_whole(box: Sandbox) -> bool:
    return len(await _pods(box, "status.phase=Running")) == GROUPS * PODS_IN_GROUP


async def _until(holds: Callable[[], Awaitable[bool]], otherwise: str) -> float:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not await holds():
        if time.monotonic() > deadline:
            raise StormrayError(f"{otherwise} after {TIMEOUT_SECONDS:g} s")
        await asyncio.sleep(POLL_SECONDS)
    return time.monotonic()


def _service() -> Json:
    labels = {"app": "failover"}
    container = {"name": "engine", "image": "engine:1", "resources": {"limits": {GPU: 4}}}
    group = {
        "topologyPolicy": {"scope": "RoleSet", "key": RACK, "mode": "Required"},
        "roles": [
            {"name": "engine", "replicas": PODS_IN_GROUP, "template": {"spec": {"containers": [container]}}}
        ],
    }
    return {
        "apiVersion": keys.API_VERSION,
        "kind": STORMSERVICES.kind,
        "metadata": {"namespace": NAMESPACE, "name": "failover"},
        "spec": {
            "replicas": GROUPS,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": group},
        },
    }


if __name__ == "__main__":
    run_app(app, "failover")
