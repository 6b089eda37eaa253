"""The scheduling cycle: which group is next, and what happens to one that does not fit.

`scheduler` is the loop and `queue` its order. For each group it runs `expiry`, `stale_pins`, `assign` and
`decision`. `delegation` hands pods to kube-scheduler, and `startup` puts groups that have pods first after
a restart. `kept_capacity` assigns a group to what is kept or cleared for it, and `off_limits` keeps delegated
pods away from that.

Three modules make short groups whole. `repair` places delegated groups again, `reclaim` takes accelerators
back from partial ones, and `stuck` finds those that need a successor. `withdrawal` gives up pods for them.
"""
