"""Exponential backoff, for requests, watches, work queues, restarts and failed placements alike."""


def backoff(first: float, longest: float, doublings: int) -> float:
    """The delay that starts at `first` seconds and doubles until it reaches `longest`."""
    return min(first * 2.0 ** min(doublings, 30), longest)
