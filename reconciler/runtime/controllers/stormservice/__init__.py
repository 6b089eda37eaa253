"""The StormService controller.

`reconciler.py` is one reconcile from start to end. `revisions.py` records and prunes ControllerRevisions,
`headless_service.py` keeps the Service that gives pods DNS names, `rebalance.py` does the asking and writing
for rebalancing, `scalers.py` keeps the RoleScalers, and `status.py` writes the status and raises events.
"""
