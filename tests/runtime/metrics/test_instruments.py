"""The series that an actor's registry exposes."""

from reconciler.runtime.metrics.instruments import Registry, labelled


def test_every_series_starts_at_zero_and_none_tells_when_it_was_created():
    registry = Registry()
    registry.counter("moves", "", cause=("a", "b"))
    registry.histogram("seconds", "", (0.5,))
    samples = [each for family in labelled(registry.collect(), shard="0") for each in family.samples]
    assert [(each.name, each.labels, each.value) for each in samples] == [
        ("stormray_moves_total", {"shard": "0", "cause": "a"}, 0),
        ("stormray_moves_total", {"shard": "0", "cause": "b"}, 0),
        ("stormray_seconds_bucket", {"shard": "0", "le": "0.5"}, 0),
        ("stormray_seconds_bucket", {"shard": "0", "le": "+Inf"}, 0),
        ("stormray_seconds_count", {"shard": "0"}, 0),
        ("stormray_seconds_sum", {"shard": "0"}, 0),
    ]
