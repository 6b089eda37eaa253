"""The nodes that a RoleSet's roles have run on, which their replacements prefer. The record is AIBrix's."""

from collections.abc import Mapping

import msgspec

from reconciler.api import keys
from reconciler.api.views import View, index_in
from reconciler.plan.roleset.snapshot import ObservedRoleSet

NODES_PER_ROLE = 8


class NodeHistory(msgspec.Struct, rename="camel", omit_defaults=True):
    """Where each replica with an index ran last, by `<role>/<index>`, and each role, newest first."""

    replica_slots: dict[str, str] = {}
    roles: dict[str, list[str]] = {}

    def nodes_for(self, labels: Mapping[str, str]) -> list[str]:
        """For a new pod with these labels. A slot has the node of its PodSet's first member."""
        role = labels[keys.ROLE_NAME]
        if keys.REPLICA_INDEX not in labels:
            return self.roles.get(role, [])
        own = self.replica_slots.get(f"{role}/{labels[keys.REPLICA_INDEX]}")
        if own is None:
            return []
        return self.roles.get(role, []) if index_in(labels, keys.MEMBER_INDEX) else [own]


def stored_history(roleset: View) -> NodeHistory:
    try:
        return msgspec.json.decode(roleset.annotations.get(keys.NODE_HISTORY, "{}"), type=NodeHistory)
    except msgspec.DecodeError:
        return NodeHistory()


def history_annotation(observed: ObservedRoleSet) -> dict[str, str | None]:
    """The RoleSet's annotation, if that must change."""
    roles = [role for role in observed.spec.roles.values() if role.prefers_history]
    if not roles:
        return {keys.NODE_HISTORY: None} if keys.NODE_HISTORY in observed.roleset.annotations else {}
    before, after, snapshot = stored_history(observed.roleset), NodeHistory(), observed.snapshot
    for role in roles:
        pods = (pod for view in snapshot.by_role.get(role.name, ()) for pod in snapshot.pods_of(view))
        bound = sorted((pod for pod in pods if pod.node and pod.active), key=lambda p: (p.created, p.name))
        nodes = dict.fromkeys([*(pod.node for pod in reversed(bound)), *before.roles.get(role.name, ())])
        if nodes:
            after.roles[role.name] = list(nodes)[:NODES_PER_ROLE]
        firsts = (pod for pod in bound if not index_in(pod.labels, keys.MEMBER_INDEX))
        latest = {index_in(pod.labels, keys.REPLICA_INDEX): pod.node for pod in firsts}
        for index in range(role.budget.desired) if role.indexed else ():
            if node := latest.get(index) or before.replica_slots.get(f"{role.name}/{index}"):
                after.replica_slots[f"{role.name}/{index}"] = node
    return {} if after == before else {keys.NODE_HISTORY: msgspec.json.encode(after).decode()}
