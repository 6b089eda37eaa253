"""Reads the workloads that `stormray status` shows, with their children and their nodes' labels."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from reconciler.api import keys
from reconciler.api.errors import StormrayError
from reconciler.api.jsontypes import Json
from reconciler.api.views import Document, PodView, View, decode_document, decode_pod, decode_view, index_in
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.resources import NODES, PODS, PODSETS, ROLESETS, STORMSERVICES
from stormray.common.connection import ScopedClient, labelled, name_of, views
from stormray.status.pod_notes import PodNote, note_of


@dataclass(frozen=True)
class LiveWorkloads:
    """StormServices, RoleSets and PodSets as read from a cluster, with their children."""

    services: Sequence[Json]
    # Those to show at the top of the tree.
    rolesets: Sequence[Document]
    podsets: Sequence[Document]
    # By their owner's UID.
    documents: Mapping[str, Sequence[Document]]
    pods: Mapping[str, Sequence[PodView]]
    # None if the user may not list nodes.
    node_labels: Mapping[str, Mapping[str, str]] | None
    # By their pod's UID.
    notes: Mapping[str, PodNote]

    def drains(self, pod: PodView) -> bool:
        return self.notes[pod.uid].draining

    def serves(self, pod: PodView) -> bool:
        return pod.ready and not self.drains(pod)


async def read_workloads(scope: ScopedClient, name: str | None) -> LiveWorkloads:
    """Everything in scope, or else what has that name: StormServices if any, else RoleSets and PodSets."""
    client, namespace = scope.client, scope.namespace
    services = [each for each in await client.list(STORMSERVICES, namespace) if name in (None, name_of(each))]
    narrow = labelled(keys.SERVICE_NAME, name) if name and services else ""
    rolesets = await views(client, ROLESETS, decode_document, namespace, narrow)
    podsets = await views(client, PODSETS, decode_document, namespace, narrow)

    def on_top(each: View) -> bool:
        return not each.owner_uid if name is None else each.name == name and not services

    tops = list(filter(on_top, rolesets)), list(filter(on_top, podsets))
    if not (services or any(tops)):
        if name is not None:
            raise StormrayError(f"no StormService, RoleSet or PodSet named {name} {scope}")
        return LiveWorkloads((), (), (), {}, {}, {}, {})

    selectors = [narrow] if narrow else [keys.ROLE_NAME, f"{keys.PODSET_NAME},!{keys.ROLE_NAME}"]
    documents: dict[str, list[Document]] = defaultdict(list)
    for document in (*rolesets, *podsets):
        documents[document.owner_uid].append(document)
    pods: dict[str, list[PodView]] = defaultdict(list)
    notes = {}
    for selector in selectors:
        for pod, note in await views(client, PODS, _noted, namespace, selector):
            pods[pod.owner_uid].append(pod)
            notes[pod.uid] = note
    return LiveWorkloads(services, *tops, documents, pods, await _node_labels(client), notes)


def _noted(raw: msgspec.Raw) -> tuple[PodView, PodNote]:
    return decode_pod(raw), note_of(raw)


def by_index(rolesets: Iterable[Document]) -> list[Document]:
    return sorted(rolesets, key=lambda each: (index_in(each.annotations, keys.ROLESET_INDEX) or 0, each.name))


async def _node_labels(client: Client) -> dict[str, dict[str, str]] | None:
    def labels(raw: msgspec.Raw) -> tuple[str, dict[str, str]]:
        node = decode_view(raw)
        return node.name, node.labels

    try:
        return dict(await views(client, NODES, labels, slim=True))
    except ApiError as error:
        if error.code != 403:
            raise
        return None
