"""Decisions about one StormService: its RoleSets, its revisions and its status.

`snapshot.py` is what a reconcile observes, and `plan.py` the steps that the spec calls for. `revisions.py`
says which revision is which, and `partition.py` which RoleSets a canary rollout leaves alone. `relocation.py`
replaces a stranded RoleSet, and `rebalance.py` moves a healthy one to repair skew or a split. `metadata.py`
says which labels and annotations RoleSets carry. `status.py` and `progress_deadline.py` make the status.
`scaling.py` shares out the counts of RoleScalers, and `drain.py` has a RoleSet drain before it is deleted.
"""
