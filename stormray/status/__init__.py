"""`stormray status`.

`workloads` reads the objects, `tree` arranges them as rows with their readiness, and `text` prints those.
"""
