"""The former path of `reconciler.api.placement`, for programs that call `Engine`."""

from reconciler.api.placement import Candidates as Choice
from reconciler.api.placement import (
    Colocation,
    Decision,
    Explanation,
    GroupRequest,
    Nesting,
    Relocation,
    RoleDemand,
    Spread,
    StalePod,
)
from reconciler.api.placement import NearestDomain as Candidate
from reconciler.api.placement import PendingPod as Wanted
from reconciler.api.placement import RebalanceRequest as Survey
from reconciler.api.placement import ScaleInRequest as Cull

__all__ = [
    "Candidate",
    "Choice",
    "Colocation",
    "Cull",
    "Decision",
    "Explanation",
    "GroupRequest",
    "Nesting",
    "Relocation",
    "RoleDemand",
    "Spread",
    "StalePod",
    "Survey",
    "Wanted",
]
