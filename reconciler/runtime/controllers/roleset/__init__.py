"""The RoleSet controller.

`reconciler.py` is one reconcile from start to end. `create.py` creates replicas with their pins,
`apply.py` changes and deletes those that run, and `status.py` writes the status and raises events.
"""
