"""Thin Ray actors and their supervisor. This is the only importer of Ray.

`supervisor` is the job's driver. It connects to Ray through `cluster`, serves HTTP through `endpoint`, and
keeps each actor of `controller` running with a `restarter`. Every actor is a `host` for one plain asyncio
service, and sends its records back through `logs`. Shards call placement through `placement_handle`. `nodes`
and `selector` choose where actors run, and `local_ray` sets up a private cluster. `stormray submit` uses
`jobs` and `node_packages`, and `versions` explains a mismatch of versions.
"""
