"""Words that messages about placement share."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from reconciler.api import keys

_LISTED = 5
_UNITS = (("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10))


@lru_cache(maxsize=256)
def noun(key: str) -> str:
    """What to call a domain of this key: `rack` for `example.com/rack`."""
    return "host" if key == keys.HOSTNAME else key.rpartition("/")[2]


def plural(count: int, word: str) -> str:
    return f"{count} {word}" if count == 1 else f"{count} {word}s"


def listed(values: Sequence[str]) -> str:
    more = f" and {len(values) - _LISTED} more" if len(values) > _LISTED else ""
    return f"{', '.join(values[:_LISTED])}{more}"


def located(domains: Mapping[str, Sequence[str]]) -> str:
    """Such as "rack r1 and zone a"."""
    return " and ".join([f"{noun(key)} {listed(values)}" for key, values in domains.items()]) or "its nodes"


def amount_text(resource: str, value: int) -> str:
    if resource == "cpu":
        return f"{value}m" if value % 1000 else str(value // 1000)
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        for suffix, unit in _UNITS:
            if value >= unit:
                return f"{value / unit:.4g}{suffix}"
    return str(value)
