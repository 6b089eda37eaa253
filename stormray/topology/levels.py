"""Which node labels `stormray topology` draws as its levels."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from reconciler.api import keys
from reconciler.api.cluster_views import Node
from reconciler.api.errors import InvalidSpec, StormrayError
from reconciler.api.views import decode_document
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.resources import ROLESETS
from reconciler.render.specs import read_roleset
from stormray.common.connection import views

# Words in a label's name that suggest a rack, the likeliest first.
_RACK_LIKE = ("rack", "subblock", "leaf", "clique", "nvlink", "block", "network-node-layer-3")


async def policy_keys(client: Client) -> set[str]:
    """The keys that RoleSets are kept together by. Empty without the CRDs, or the right to list them."""
    try:
        rolesets = await views(client, ROLESETS, decode_document)
    except ApiError as error:
        if error.code not in (403, 404):
            raise
        return set()
    found: set[str] = set()
    for encoded in {each.spec for each in rolesets}:
        try:
            spec = read_roleset(encoded).spec
        except InvalidSpec:
            continue
        policies = (spec.topology_policy, *(each.topology_policy for each in spec.role_options.values()))
        found.update(policy.key for policy in policies if policy)
    return found


def default_levels(nodes: Sequence[Node], in_use: Iterable[str] = ()) -> list[str]:
    """Zones and the keys in use, widest first. A rack-like label is added unless one of those is finer."""
    carriers = Counter(key for node in nodes for key in node.labels)

    def domains(key: str) -> int:
        return len({node.labels.get(key) for node in nodes})

    levels = {key for key in (keys.ZONE, *in_use) if key in carriers and key != keys.HOSTNAME}
    if all(domains(key) <= domains(keys.ZONE) for key in levels):
        racks = (key for word in _RACK_LIKE for key in sorted(carriers) if _has_word(key, word))
        levels.update(filter(None, [next(racks, "")]))
    return sorted(levels, key=lambda key: (domains(key), key != keys.ZONE, key))


def checked_levels(nodes: Sequence[Node], asked: Sequence[str]) -> list[str]:
    carried = sorted({key for node in nodes for key in node.labels})
    for key in asked:
        if nodes and key not in carried:
            similar = [each for each in carried if key.lower() in each.lower()][:3]
            similar = similar or difflib.get_close_matches(key, carried)
            hint = f"; similar: {', '.join(similar)}" if similar else ""
            raise StormrayError(f"no node has the label {key}{hint}")
    return list(dict.fromkeys(asked))


def _has_word(key: str, word: str) -> bool:
    return re.search(rf"(^|[-_.]){word}([-_.]|id$|$)", key.rpartition("/")[2], re.IGNORECASE) is not None
