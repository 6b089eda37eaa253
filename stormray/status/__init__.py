"""`stormray status`.

`workloads` reads the objects, `tree` arranges them as rows with their readiness, and `text` prints those.
`disruptions` reads the nominations and moves that they record. `dry_run` prints the summary of
`run --dry-run --once`.
"""
