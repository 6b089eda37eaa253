"""`stormray status`.

`workloads` reads the objects, `tree` arranges them as rows with their readiness, and `text` prints those.
`disruptions` reads the nominations and moves that they record, and `pod_notes` a pod's drain and its
containers' trouble. `watch` repeats the reading, and `canaries` judges it for `rollout promote`. `dry_run`
prints the summary of `run --dry-run --once`.
"""
