"""Python's cycle collector, set for a process that holds large caches and makes few cycles."""

import gc


def tune_gc() -> None:
    """Call it once the imports are done. A later freeze would keep a past term's caches for ever."""
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)
