"""One shard: while it has the right to, it reconciles the objects in its slots."""

from collections import Counter

from reconciler.kube.client import Client
from reconciler.runtime.config import Config
from reconciler.runtime.dispatcher import OUTCOMES, Dispatcher
from reconciler.runtime.metrics import Report, api_families, counter, gauge
from reconciler.runtime.port import PlacementPort
from reconciler.runtime.tenure import Tenure


class Shard:
    def __init__(self, config: Config, index: int, placement: PlacementPort) -> None:
        self._config, self._index, self._placement = config, index, placement
        self._tenure = Tenure(config, index)
        self._client = Client(config.access, config.timeouts)
        self._client.transport.act_as(self._tenure.holder, self._tenure.check)
        self._outcomes = Counter(dict.fromkeys(OUTCOMES, 0))
        self._dispatcher = self._fresh()

    async def run(self) -> None:
        async with self._client:
            await self._tenure.serve(self._term)

    def report(self) -> Report:
        who, dispatcher = {"shard": str(self._index)}, self._dispatcher
        outcomes = (
            (who | {"kind": kind, "result": result}, n) for (kind, result), n in self._outcomes.items()
        )
        families = [
            counter(
                "reconciles", "Passes. One is repeated when it finds its cache behind the server.", outcomes
            ),
            gauge("shard_lease_held", "Whether the shard may write.", [(who, self._tenure.held)]),
            *(gauge(name, about, [(who, value)]) for name, about, value in dispatcher.gauges()),
            *api_families(
                f"shard-{self._index}", self._client, [cache.informer for cache in dispatcher.caches]
            ),
        ]
        return Report(dispatcher.synced, families)

    def _fresh(self) -> Dispatcher:
        return Dispatcher(self._config, self._index, self._client, self._placement, self._outcomes)

    async def _term(self) -> None:
        try:
            await self._dispatcher.run()
        finally:
            self._dispatcher = self._fresh()
