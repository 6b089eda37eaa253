"""What the metrics of all actors share.

`instruments` has an actor's registry, its report to the supervisor, and builders for gauges. `process`
measures a process and its use of the API server. The metrics of the fleet are in `shard.fleet_metrics`, and
those of placement in `placement.metrics`.
"""
