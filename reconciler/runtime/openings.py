"""From a plan's openings to named and rendered replicas."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.models import PodSetSpec
from reconciler.api.views import Document, PodView
from reconciler.plan.group import Snapshot
from reconciler.plan.rollout import Opening
from reconciler.render import names, replicas
from reconciler.render.blueprint import Blueprint, Role


@dataclass(frozen=True)
class NewReplica:
    """Pods that are placed and created together: one direct pod, or the missing members of a PodSet."""

    role: str
    name: str
    pods: list[Json]
    # The PodSet that must be created first, if it does not exist. Its pods are then only previews.
    podset: Json | None = None
    surge: bool = False


class Openings:
    def __init__(self, random: Random) -> None:
        self._random = random
        # By role. A name is kept until its pod exists, so that a repeated create cannot make a second.
        self._names: dict[str, list[str]] = defaultdict(list)

    def render(
        self,
        roleset: Document,
        blueprint: Blueprint,
        seen: Snapshot,
        openings: Sequence[tuple[Role, Opening]],
    ) -> list[NewReplica]:
        present = {view.name: view for view in (*seen.pods, *seen.podsets)}
        running = {
            name
            for name, view in present.items()
            if (view.active if isinstance(view, PodView) else not view.terminating)
        }
        running |= {view.name for view in seen.abandoned}
        unused = {
            role: iter([name for name in chosen if name not in present])
            for role, chosen in self._names.items()
        }
        self._names.clear()
        new = []
        for role, opening in openings:
            if opening.index is None:
                name = next(unused.get(role.name, iter(())), "")
                name = name or names.random_name(f"{roleset.name}-{role.name}", self._random)
                self._names[role.name].append(name)
            else:
                name = names.replica_name(
                    roleset.name, role.name, role.hash, opening.index, role.size, running
                )
            # A reused name waits for its predecessor to vanish.
            if name not in present:
                new.append(_replica(roleset, blueprint, role, name, opening))
        return new

    def retire(self, role: str, name: str) -> None:
        """The name has been used, by us or by someone else."""
        if name in self._names[role]:
            self._names[role].remove(name)


def _replica(roleset: Document, blueprint: Blueprint, role: Role, name: str, opening: Opening) -> NewReplica:
    if not role.grouped:
        pod = replicas.direct_pod(roleset, blueprint, role, name, opening.index)
        return NewReplica(role.name, name, [pod], surge=opening.surge)
    body = replicas.podset(roleset, blueprint, role, name, opening.index or 0)
    owner, spec = replicas.preview(body), PodSetSpec.model_validate(body["spec"])
    outer, outgoing = replicas.outer_gangs(roleset, blueprint), keys.OUTGOING in roleset.annotations
    pods = [replicas.member_pod(owner, spec, index, outer, outgoing) for index in range(role.size)]
    return NewReplica(role.name, name, pods, body, opening.surge)
