"""Reading the deletion costs of a service's pods, which are in the caches of other shards."""

import math
import time
from collections import Counter
from collections.abc import Mapping

from reconciler.api import keys
from reconciler.api.views import Document, decode_view, deletion_cost
from reconciler.kube.resources import PODS
from reconciler.runtime.controllers.context import ReconcileContext

# A rollout makes a choice at every step, and must not list a large service's pods for each.
FRESH_SECONDS = 30.0


class DeletionCosts:
    """One service's costs by RoleSet, as they were when it last had to choose. Each edit reads them anew."""

    def __init__(self, ctx: ReconcileContext) -> None:
        self._ctx = ctx
        self._generation, self._read_at = 0, -math.inf
        self._by_roleset: Mapping[str, int] = {}

    def known(self, service: Document) -> Mapping[str, int] | None:
        fresh = service.generation == self._generation and time.monotonic() < self._read_at + FRESH_SECONDS
        return self._by_roleset if fresh else None

    async def read(self, service: Document) -> Mapping[str, int]:
        costs, selector = Counter[str](), f"{keys.SERVICE_NAME}={service.name}"
        async for page in self._ctx.verbs.pages(PODS, service.namespace, selector, slim=True):
            for pod in map(decode_view, page.items or ()):
                if not pod.terminating and (cost := deletion_cost(pod)):
                    costs[pod.labels.get(keys.ROLESET_NAME, "")] += cost
        self._generation, self._read_at, self._by_roleset = service.generation, time.monotonic(), costs
        return costs
