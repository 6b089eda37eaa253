"""Letting placement choose which of several like replicas go, so that spread survives."""

from collections.abc import Sequence
from typing import Literal

from reconciler.api.views import View
from reconciler.placement.messages import Choice, Cull
from reconciler.plan.rollout import Tie


def cull_for(
    kind: Literal["Pod", "RoleSet"], owner: View, ties: Sequence[Tie], going: Sequence[View]
) -> Cull:
    tied = tied_names(ties)
    choices = tuple(Choice(tie.count, tie.names) for tie in ties)
    doomed = tuple(view.name for view in going if view.name not in tied)
    return Cull(owner.uid, owner.namespace, owner.name, kind, choices, doomed)


def tied_names(ties: Sequence[Tie]) -> set[str]:
    return {name for tie in ties for name in tie.names}
