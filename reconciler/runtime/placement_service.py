"""The placement actor: while its job leads, it answers the shards."""

from reconciler.kube.client import Client
from reconciler.runtime.config import Config
from reconciler.runtime.metrics import Report, api_families
from reconciler.runtime.placer import Placer
from reconciler.runtime.tenure import Tenure


class PlacementService:
    def __init__(self, config: Config) -> None:
        self._config, self._tenure = config, Tenure(config, None)
        self._client = Client(config.access, config.timeouts)
        self._placer = Placer(config, self._client)

    async def run(self) -> None:
        async with self._client:
            await self._tenure.serve(self._term)

    async def place(self, batch: bytes) -> bytes:
        return await self._placer.place(batch)

    async def wakeups(self, shard: int, cursor: str) -> bytes:
        return await self._placer.wakeups(shard, cursor)

    def report(self) -> Report:
        placer = self._placer
        return Report(
            placer.synced,
            placer.families() + api_families("placement", self._client, placer.informers.values()),
        )

    async def _term(self) -> None:
        try:
            await self._placer.run()
        finally:
            self._placer = Placer(self._config, self._client)
