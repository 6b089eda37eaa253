"""How far placement's watch of pods has got, compared with what the shards have seen."""

# No watch lags this long. The versions must have run backwards, as they do when etcd is restored.
_REWOUND_SECONDS = 600.0


class WatchProgress:
    """Two resource versions: the one that the watch has reached, and the newest that a shard has seen.

    A pod that placement has not seen is known not to exist only once the watch has passed its creation.
    """

    def __init__(self) -> None:
        self.reached = self.expected = 0
        self._caught_up_at: float | None = None

    def update(self, reached: int, expected: int, now: float) -> None:
        self.reached, self.expected = reached, max(self.expected, expected)
        if self._caught_up_at is None or not self.lags:
            self._caught_up_at = now
        elif now >= self._caught_up_at + _REWOUND_SECONDS:
            self.expected = reached

    @property
    def lags(self) -> bool:
        return self.reached < self.expected

    def has_passed(self, version: int) -> bool:
        return self.reached >= version or not self.lags
