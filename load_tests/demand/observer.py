"""What the groups of a sandbox do, read from watches on its pods and RoleSets and from no status."""

import asyncio
from collections import Counter
from collections.abc import Mapping

from load_tests.demand.excerpt import Excerpt, Key
from load_tests.demand.tally import Sample
from reconciler.api import keys
from reconciler.api.cluster_views import ClusterPod, decode_cluster_pod
from reconciler.api.views import Document, decode_document
from reconciler.kube.cache.informer import Informer
from reconciler.kube.cache.store import Store
from reconciler.kube.client import Client
from reconciler.kube.resources import PODS, ROLESETS
from stormray.topology.tree import gpus_in


class Observer:
    """Counts as `stormray simulate` does: a group has a place once all its pods are bound."""

    def __init__(self, client: Client, excerpt: Excerpt) -> None:
        self._services = excerpt.services
        self._fleet = sum(gpus_in(node.allocatable) for node in excerpt.nodes)
        self.pods, self.rolesets = Store[ClusterPod](), Store[Document](self._note_successor)
        self._informers = (
            Informer(client, PODS, decode_cluster_pod, self.pods),
            Informer(client, ROLESETS, decode_document, self.rolesets),
        )
        # By successor, the RoleSet that it was made for.
        self.successors: dict[Key, Key] = {}
        # The groups that have had a place at some sample.
        self.started: set[Key] = set()

    async def run(self) -> None:
        await asyncio.gather(*(each.run() for each in self._informers))

    def placed(self) -> dict[Key, Key]:
        """The service of each group that has a place."""
        bound = Counter(
            (pod.namespace, pod.labels.get(keys.SERVICE_NAME, ""), pod.labels.get(keys.ROLESET_NAME, ""))
            for pod in self.pods
            if pod.node and not (pod.terminating or pod.finished)
        )
        return {
            (namespace, name): (namespace, service)
            for (namespace, service, name), count in bound.items()
            if (roleset := self.rolesets.get(namespace, name))
            and not roleset.terminating
            and count >= self._services[namespace, service].pods
        }

    def sample(self, wanted: Mapping[Key, int]) -> Sample:
        """A group and its successor stand for one wanted group."""
        placed = self.placed()
        self.started |= placed.keys()
        groups = Counter(service for key, service in placed.items() if self.successors.get(key) not in placed)
        gpus = {key: self._services[key].gpus for key in wanted}
        return Sample(
            wanted=sum(count * gpus[key] for key, count in wanted.items()),
            waiting=sum(max(count - groups[key], 0) * gpus[key] for key, count in wanted.items()),
            fleet=self._fleet,
        )

    def _note_successor(self, _: Document | None, new: Document | None) -> None:
        if new and (old := new.annotations.get(keys.SUCCEEDS)):
            self.successors[new.namespace, new.name] = new.namespace, old
