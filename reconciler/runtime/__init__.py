"""The running controller, as plain asyncio classes that observe, plan and apply. None of it imports Ray.

`shard` is one shard's manager, work queue and workers, which run the reconcilers in `controllers`. Those ask
`placement` where pods should go, and read and write the cluster through `access`. `leadership` decides who
may write, and `metrics` has the instruments. `config` holds the job's settings, `log_context` names the
object in log records, and `gc_tuning` sets up Python's garbage collector.
"""
