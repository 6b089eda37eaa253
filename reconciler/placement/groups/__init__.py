"""What the engine remembers of each RoleSet and StormService.

`state` holds it all, and `simulation` changes it for a "what if". `events` follows pods and nodes, and
`requests` the shards. A `group` holds `reservations` and a `backoff`. `location` and `colocation` say which
domains it is in, and `pins` how its pods are tied to them. `quota` has its claim on its namespace's quotas,
and `shortage` what is known of it while it lacks pods.
"""
