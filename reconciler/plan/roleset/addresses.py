"""Keeping the DNS names by which a role's replicas find each other.

Pods spell them from their variables, `ROLE_TEMPLATE_HASH` among them, and a running pod's variables
never change. So a replacement takes the name that its peers spell, whatever it is called itself.
"""

import re
from collections import Counter
from collections.abc import Iterable

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.views import PodView
from reconciler.render.metadata import record_of, recorded_labels

_ADDRESS = (keys.ROLE_NAME, keys.REPLICA_INDEX, keys.MEMBER_INDEX)


def shared_hash(peers: Iterable[PodView]) -> str:
    """The one in most peers' variables. After a takeover or an update in place it is not their template's."""
    counts = Counter(pod.address_hash for pod in peers)
    usable = (each for each in counts if re.fullmatch("[a-z0-9]{1,16}", each))
    return max(usable, key=lambda each: (counts[each], each), default="")


def superseded_pods(abandoned: Iterable[PodView], others: Iterable[PodView]) -> list[PodView]:
    """The pods on lost nodes that still answer to a name which a replacement has taken."""
    listed = [pod for pod in abandoned if pod.address_hash and keys.SERVICE_NAME in pod.labels]
    taken = {_address(pod) for pod in others if pod.active} if listed else set()
    return [pod for pod in listed if _address(pod) in taken]


def withdrawal_patch(pod: PodView) -> Json:
    """Takes a pod out of the headless Service, which publishes even those that are terminating."""
    kept = {key: value for key, value in recorded_labels(pod).items() if key != keys.SERVICE_NAME}
    annotations = {keys.LABEL_RECORD: record_of(kept)}
    return {"metadata": {"labels": {keys.SERVICE_NAME: None}, "annotations": annotations}}


def _address(pod: PodView) -> tuple[str | None, ...]:
    return pod.address_hash, *map(pod.labels.get, _ADDRESS)
