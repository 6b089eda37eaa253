"""One shard, which reconciles the objects in its slots, as a controller-runtime manager does.

`shard` holds the Lease and starts a new `manager` for each term. That connects the caches to
`event_handlers`, which queue owners for `workers`. Before a reconcile, `rivals` holds back an owner that
another controller writes, and `restores` one whose children are still being restored. `fleet_metrics` counts
the fleet from stored statuses. `dry_run_end` and `dry_run_summary` finish `--dry-run --once`.
"""
