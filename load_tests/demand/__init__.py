"""`stormray-load demand`: part of a history of demand, on the real controller and in `stormray simulate`.

`excerpt` cuts the history and the cluster down to size. `live` plays the excerpt on a sandbox, where
`observer` counts, and `simulated` plays it in the simulator. Both give a `tally`, and `agreement` judges the
two. `measure` runs all of that.
"""
