"""The former path of `reconciler.api.placement`, with its former names, for programs that call `Engine`."""

from reconciler.api import placement
from reconciler.api.placement import *  # noqa: F403

Candidate = placement.NearestDomain
Choice = placement.Candidates
Cull = placement.ScaleInRequest
Survey = placement.RebalanceRequest
Wanted = placement.PendingPod
