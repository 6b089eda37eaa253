"""The placement actor: while its job leads, it answers the shards."""

from reconciler.kube.client import Client
from reconciler.runtime.config import Config
from reconciler.runtime.metrics import Report
from reconciler.runtime.placement_figures import Work
from reconciler.runtime.placer import Placer
from reconciler.runtime.tenure import Tenure
from reconciler.runtime.vitals import READS, ApiUse, Vitals


class PlacementService:
    def __init__(self, config: Config) -> None:
        self._config, self._tenure = config, Tenure(config, None)
        self._client = Client(config.access, config.timeouts)
        self._vitals, self._api = Vitals("placement"), ApiUse("placement", self._client, READS)
        self._work = Work()
        self._placer = Placer(config, self._client, self._work)

    async def run(self) -> None:
        async with self._client, self._vitals.taken():
            await self._tenure.serve(self._term)

    async def place(self, batch: bytes) -> bytes:
        return await self._placer.place(batch)

    async def wakeups(self, shard: int, cursor: str) -> bytes:
        return await self._placer.wakeups(shard, cursor)

    def report(self) -> Report:
        placer = self._placer
        api = self._api.families(list(placer.informers.values()))
        return Report(placer.synced, [*placer.families(), *api, *self._vitals.families()])

    async def _term(self) -> None:
        try:
            await self._placer.run()
        finally:
            self._api.count_relists(self._placer.informers.values())
            self._placer = Placer(self._config, self._client, self._work)
