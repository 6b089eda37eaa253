"""The placement engine: it decides on which nodes whole groups go, with no I/O and no clock.

`engine` is the only door. From the bottom up: `devices` counts DRA devices as resources, `cluster` knows what
is on each node, `groups` what each RoleSet has asked for and holds, `spread` how even pods and groups are,
`solver` where pods fit, and `cycle` whose turn it is. `disruption` says what should go or move, and
`diagnostics` why and how much.
"""
