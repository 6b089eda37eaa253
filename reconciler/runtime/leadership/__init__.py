"""Leader election, which keeps two processes from writing the same objects.

`election` holds the job's Lease in the driver. `lease_guard` lets an actor work only while its job leads and,
for a shard, while it holds a Lease of its own. `lease_trust` says which namespaces' Leases count.
"""
