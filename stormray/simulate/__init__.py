"""`stormray plan`, `explain` and `rebalance`: the controller's placement engine, run on a snapshot.

`simulator` drives the engine, and `plan`, `explain` and `rebalance` each serve the command of that name. For
a plan, `workloads` reads and checks the objects in a file, and `changes` works out which running pods they
keep. `text` prints the results.
"""
