"""Who held which Lease when, from the requests that passed the proxy.

A holder must stop two thirds of the duration after sending a renewal. A write is judged against the whole
duration, after which another may hold the Lease; the last third is for the write to reach the proxy.
"""

from dataclasses import dataclass

from reconciler.api.jsontypes import Json

JOB_LEASE = "stormray"


@dataclass
class _Term:
    job: str
    until: float


class LeaseHistory:
    """Until when each holder held each Lease."""

    def __init__(self) -> None:
        # By Lease and holder.
        self._terms: dict[tuple[str, str], _Term] = {}

    def stored(self, job: str, lease: Json, sent: float, now: float) -> None:
        """The API server has accepted this Lease from a process of `job`."""
        name, holder = lease["metadata"]["name"], lease["spec"].get("holderIdentity")
        for (held, _), term in self._terms.items():
            if held == name:
                term.until = min(term.until, now)
        if holder:
            self._terms[name, holder] = _Term(job, sent + lease["spec"]["leaseDurationSeconds"])

    def leader(self, now: float) -> str:
        held = (term for (name, _), term in self._terms.items() if name == JOB_LEASE and now < term.until)
        return next((term.job for term in held), "")

    def shard_of(self, writer: str) -> int:
        names = (name for name, holder in self._terms if holder == writer and name != JOB_LEASE)
        return int(next(names, "0").rpartition("-")[2])

    def objection(self, job: str, writer: str, at: float) -> str:
        """Why a shard of `job` whose identity is `writer` may not write, or nothing if it may."""
        terms = self._terms.items()
        needed = {
            "a shard's Lease": [t for (name, holder), t in terms if name != JOB_LEASE and holder == writer],
            "the job's Lease": [t for (name, _), t in terms if name == JOB_LEASE and t.job == job],
        }
        for lease, held in needed.items():
            if not held:
                return f"without ever holding {lease}"
            if (late := at - max(term.until for term in held)) > 0:
                return f"{late:.2f} s after losing {lease}"
        return ""
