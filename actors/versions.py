"""Says in one line why a Ray cluster's versions will not do."""

import re

_VERSIONS = re.compile(r"Ray: (\S+)\s+Python: (\S+)")


def mismatch(error: BaseException) -> str | None:
    """For the error with which Ray turns away a driver whose versions are not the cluster's."""
    found = _VERSIONS.findall(str(error))
    if "Version mismatch" not in str(error) or len(found) != 2:
        return None
    (their_ray, their_python), (our_ray, our_python) = found
    return (
        f"it runs Ray {their_ray} on Python {their_python}, "
        f"and this is Ray {our_ray} on Python {our_python}; "
        "install the same here, or use `stormray submit`, which runs on the cluster's own"
    )
