"""The invariants of the chaos suite. They share no decision code with the controller.

`observer` checks each change against the objects in `cluster` and the budgets in `demands`, and calls
`partitions` for canaries and `operations` for evictions and start order. `room` judges moves and
preemptions, and `drains` the time that a pod gets. `restarts` finds what a container's restart takes with
it, and `scaling` checks what autoscalers read. `leases` checks that each write was made under a Lease.
`outcome` is what must hold once the faults are over.
"""
