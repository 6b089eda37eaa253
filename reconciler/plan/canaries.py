"""A partitioned rollout: which RoleSets stay on the current revision."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from reconciler.api.parse import roleset_status
from reconciler.api.views import Document
from reconciler.plan.rollout import Replica, by_expendability, unhealthiness
from reconciler.render.blueprint import Service


@dataclass(frozen=True)
class Partition:
    # The names of those that stay.
    held: frozenset[str]
    # How many more should be on the current revision.
    missing: int
    # For the planner: those that stay count as updated, and canaries that a scale-in leaves over do not.
    replicas: list[Replica]


def partitioned(
    service: Service, replicas: Sequence[Replica], stable: Container[str], rolesets: Mapping[str, Document]
) -> Partition:
    """`stable` names those at the current revision. A larger partition takes no canary back."""
    live = by_expendability(replica for replica in replicas if not replica.leaving)
    old = [replica for replica in live if replica.name in stable]
    if (excess := len(old) - service.partition) > 0:
        canaries = [replica for replica in live if replica.name not in stable]
        old = _in_turn(service, old, canaries, rolesets)[excess:]
    held = frozenset(replica.name for replica in old)
    new = [replica.name for replica in live if replica.updated and replica.name not in held]
    surplus = set(new[: max(len(new) + len(held) - service.budget.desired, 0)])
    planned = [
        replace(each, updated=each.name in held) if each.name in held or each.name in surplus else each
        for each in replicas
    ]
    return Partition(held, service.partition - len(held), planned)


def _in_turn(
    service: Service, old: Sequence[Replica], canaries: Sequence[Replica], rolesets: Mapping[str, Document]
) -> list[Replica]:
    """The order in which they give way: the unready, placement's choice, and then one from each domain."""
    spec = service.template.model.spec
    key = next((each.key for each in (*spec.spread_policy, spec.topology_policy) if each), "")

    def domain(replica: Replica) -> tuple[str, ...]:
        return tuple(roleset_status(rolesets[replica.name].status).placement.get(key, ()))

    taken, turns = Counter(map(domain, canaries)), {}
    for replica in old:
        taken[home := domain(replica)] += 1
        turns[replica.name] = taken[home]
    return sorted(old, key=lambda each: (unhealthiness(each), each.chosen, -turns[each.name]), reverse=True)
