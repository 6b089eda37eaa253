"""What one attempt asks for, and what a group's preferences let it give up."""

from itertools import product

from msgspec import Struct

from reconciler.api.placement import GroupRequest


class Relaxation(Struct, frozen=True, gc=False):
    """What one attempt must find, and which preferences it may give up."""

    # Also find capacity for the group's pods that are not wanted yet and, in a service's first
    # domain, for its siblings. Otherwise a first domain is the emptiest, for those that follow.
    whole: bool = False
    # Use several domains if one will not do.
    split: bool = False
    # Let replicas with a preferred nesting use several inner domains.
    loose: bool = False
    # Use several domains of a preferred spread policy's key.
    straddle: bool = False
    # Assign the group as if it had no pods. The caller simulates the cluster without them.
    afresh: bool = False


def loosest(request: GroupRequest, whole: bool) -> Relaxation:
    """With every preference given up."""
    return [Relaxation(whole), *relaxations(request, whole)][-1]


def relaxations(request: GroupRequest, whole: bool) -> list[Relaxation]:
    """What the group's preferences let it settle for, the least first."""
    preferred = (
        any(not each.required for each in request.spread),
        any(role.nesting and not role.nesting.required for role in request.roles.values()),
        request.colocation is not None and not request.colocation.required,
    )
    options = product(*((False, True) if each else (False,) for each in preferred))
    found = [Relaxation(whole, split, loose=loose, straddle=straddle) for straddle, loose, split in options]
    return found[1:]
