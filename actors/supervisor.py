"""The Ray job's driver: it starts the actors, keeps them running and serves their reports."""

import asyncio
import logging
import socket
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from actors.cluster import ray_cluster
from actors.endpoint import Endpoint
from reconciler.runtime.config import Config
from reconciler.runtime.election import Election

if TYPE_CHECKING:
    from actors.keeper import ActorSpec

log = logging.getLogger(__name__)

READY_POLL_SECONDS = 0.1


async def run_controller(config: Config, listener: socket.socket, ray_address: str | None) -> None:
    """Run until cancelled."""

    def actors() -> Sequence["ActorSpec"]:
        from actors.controller import controller_actors

        return controller_actors(config)

    if config.dry_run:
        return await supervise(actors, listener, ray_address)
    election = Election(config)
    # It starts before Ray does, to sit out a dead job's Leases meanwhile, and ends after the actors have.
    contending = asyncio.create_task(election.run(), name="election")
    supervising = asyncio.create_task(supervise(actors, listener, ray_address, election), name="supervisor")
    try:
        done, _ = await asyncio.wait([contending, supervising], return_when=asyncio.FIRST_COMPLETED)
        return done.pop().result()
    finally:
        for task in (supervising, contending):
            task.cancel()
            await asyncio.wait([task])


async def supervise(
    actors: Callable[[], Sequence["ActorSpec"]],
    listener: socket.socket,
    ray_address: str | None,
    election: Election | None = None,
) -> None:
    """`actors` is called once Ray is up: nothing may import Ray before `ray_cluster` has configured it."""
    endpoint = Endpoint(election)
    async with endpoint.serving(listener):
        log.info("serving /metrics, /healthz and /readyz at %s", _url(listener))
        log.info("%s", f"joining Ray at {ray_address}" if ray_address else "starting a private Ray cluster")
        async with ray_cluster(ray_address) as environment, asyncio.TaskGroup() as tasks:
            from actors.keeper import Keeper

            endpoint.actors = keepers = [Keeper(spec, environment) for spec in actors()]
            for keeper in keepers:
                tasks.create_task(keeper.run(), name=f"keep {keeper.name}")
            while await endpoint.awaited() or endpoint.rival:
                await asyncio.sleep(READY_POLL_SECONDS)
            log.info("ready: every cache is synced")


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
