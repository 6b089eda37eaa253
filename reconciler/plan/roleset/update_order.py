"""The order in which a RoleSet's roles are updated: how far each role's rollout may go."""

import math
from collections.abc import Container, Mapping, Sequence

from reconciler.plan.rollout import Replica
from reconciler.render.specs import ValidRole, ValidRoleSetSpec


def _finished(role: ValidRole, replicas: Sequence[Replica]) -> bool:
    done = sum(replica.updated and replica.ready and not replica.terminating for replica in replicas)
    return done == len(replicas) == role.budget.desired


def quotas(
    spec: ValidRoleSetSpec, replicas: Mapping[str, Sequence[Replica]], waiting: Container[str] = ()
) -> dict[str, int]:
    """How many replicas of each role may be updated. One that drains keeps its turn, whoever has the next."""
    turns = _turns(spec, replicas, waiting)
    for name, role in spec.roles.items():
        outdated = [each for each in replicas[name] if not (each.updated or each.terminating)]
        if any(each.draining for each in outdated):
            turns[name] = max(turns[name], role.budget.desired - sum(not each.draining for each in outdated))
    return turns


def _turns(
    spec: ValidRoleSetSpec, replicas: Mapping[str, Sequence[Replica]], waiting: Container[str]
) -> dict[str, int]:
    """A role that is `waiting` to start takes no turn, or the one that it waits for could never be fixed."""
    roles = list(spec.roles.values())
    unfinished = [r for r in roles if r.name not in waiting and not _finished(r, replicas[r.name])]
    match spec.spec.update_strategy:
        case "Parallel":
            return {role.name: role.budget.desired for role in roles}
        case "Sequential":
            turn = min(unfinished, key=lambda role: role.spec.upgrade_order or math.inf, default=None)
            return {role.name: role.budget.desired if role is turn else 0 for role in roles}
        case "Interleave":
            step = 1 + min((_steps_done(role, replicas[role.name]) for role in unfinished), default=0)
            return {role.name: min(step * _stride(role), role.budget.desired) for role in roles}


def _stride(role: ValidRole) -> int:
    return role.budget.surge + role.budget.unavailable


def _steps_done(role: ValidRole, replicas: Sequence[Replica]) -> int:
    """Outdated unready replicas hold nothing up, or a fix could never replace them."""
    updated = [replica for replica in replicas if replica.updated and not replica.terminating]
    ready = sum(replica.ready for replica in updated)
    done = ready // _stride(role)
    if ready < len(updated) or any(replica.terminating for replica in replicas):
        done = min(done, (len(updated) - 1) // _stride(role))
    return max(done, 0)
