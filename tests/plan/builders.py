"""Replicas and RoleSets in the states that planners tell apart."""

import itertools
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.models.parse import roleset_status
from reconciler.api.models.statuses import Condition, RoleSetStatus, RoleStatus
from reconciler.api.views import Document, PodView
from reconciler.plan.roleset.snapshot import Snapshot
from reconciler.plan.rollout import Replica
from reconciler.render import replicas
from reconciler.render.specs import read_podset, read_roleset
from tests.api.builders import ROLESET, document, encode, pod_view, valid_spec
from tests.plan.kubelet import Kubelet

_clock = itertools.count()


def sketch(text: str) -> list[Replica]:
    """Replicas from oldest to newest: `o` outdated, `n` updated, then an optional index or tag.

    A last `?` means not ready yet, `~` no longer ready, `!` unschedulable and `x` terminating.
    """
    return [
        Replica(
            word,
            updated=word[0] == "n",
            ready=word[-1] not in "?~!x",
            terminating=word[-1] == "x",
            index=int(word[1]) if word[1:2].isdigit() else None,
            created=f"{position:02}",
            stuck=word[-1] == "!",
            lost_readiness=word[-1] == "~",
        )
        for position, word in enumerate(text.split())
    ]


def pod_body(made_from: Json, name: str, index: int | None = None, **fields: Any) -> Json:
    plan = valid_spec(made_from, **fields)
    return replicas.direct_pod(ROLESET, plan, plan.roles[made_from["name"]], name, index)


def running(body: Json, **state: Any) -> PodView:
    view = pod_view(body, creationTimestamp=f"{next(_clock):09}")
    return replace(Kubelet().sync(replace(view, gate=None if view.gate is None else "True")), **state)


def pod(made_from: Json, name: str, index: int | None = None, **state: Any) -> PodView:
    """A Ready pod of the role `made_from`, newer than every earlier one."""
    return running(pod_body(made_from, name, index), **state)


def podset(made_from: Json, name: str, index: int = 0, **state: Any) -> Document:
    plan = valid_spec(made_from)
    return replace(
        document(replicas.podset(ROLESET, plan, plan.roles[made_from["name"]], name, index)), **state
    )


def members(owner: Document) -> list[PodView]:
    spec = read_podset(owner.spec)
    return [running(replicas.member_pod(owner, spec, index)) for index in range(spec.pod_group_size)]


def snapshot(*views: PodView | Document) -> Snapshot:
    """Every PodSet in it has all its members Ready."""
    podsets = [view for view in views if isinstance(view, Document)]
    pods = [view for view in views if isinstance(view, PodView)]
    return Snapshot(pods, podsets, {each.uid: members(each) for each in podsets})


def reported(roleset: Document, ready: bool = True, *more: Condition) -> Document:
    """The RoleSet once its own reconciler has handled its present spec."""
    roles = [
        RoleStatus(
            name=name,
            replicas=role.budget.desired,
            updated_replicas=role.budget.desired,
            ready_replicas=role.budget.desired * ready,
            updated_ready_replicas=role.budget.desired * ready,
        )
        for name, role in read_roleset(roleset.spec).roles.items()
    ]
    stage = "Started" if ready or roleset_status(roleset.status).has_been_ready else "Starting"
    conditions = [
        Condition(type="Ready", status=str(ready)),
        Condition(type="Reconciled", status="True", reason=stage, message=f"generation {roleset.generation}"),
    ]
    return replace(
        roleset, status=encode(RoleSetStatus(roles=roles, conditions=[*conditions, *more]).to_json())
    )


def index_of(roleset: Document) -> int:
    return int(roleset.annotations[keys.ROLESET_INDEX])


def stamp(seconds: float) -> str:
    """The time, as statuses store it, so many seconds after the epoch."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
