"""`stormray plan`, `explain` and `rebalance`: the controller's placement engine, run on a snapshot.

`simulator` drives the engine, and `plan`, `explain` and `rebalance` each serve the command of that name. For
a plan, `workloads` reads and checks the objects in a file, and `changes` works out which running pods they
keep. `admission` asks a live cluster what it would add to them. `text` prints the results.

`loss` is `--without`, and `headroom` is `--headroom`. For a group that does not fit, `room` seeks a `remedy`
among the groups and services that `running` describes.

`virtual` runs the whole controller, over time, against a model of a cluster.
"""
