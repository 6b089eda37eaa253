"""The reconcilers. Each observes the caches, has `reconciler.plan` decide, applies the steps and reports.

`stormservice/`, `roleset/` and `podset.py` reconcile the three kinds, with what `context.py` lends them.
The rest is shared. `adoption.py` repairs labels and takes over another controller's replicas, `orphans.py`
adopts children without an owner, `pdb.py` writes PodDisruptionBudgets, `in_place.py` patches images,
`drain.py` marks the pods that are to go, `compute_domain.py` keeps a RoleSet's ComputeDomain,
`scale_in.py` asks placement which replicas a scale-in deletes, and `snapshots.py` reads a RoleSet's children
from whichever shard they are on. What may be deleted is decided in `reconciler.plan.deletion_safety`.
"""
