"""What the checks are asked, and what they answer."""

from dataclasses import dataclass
from typing import Literal

from reconciler.runtime.config import Config

# "unknown" is for a check that could not look, which is neither a pass nor a failure.
Severity = Literal["ok", "warning", "failed", "unknown"]


@dataclass(frozen=True)
class Setup:
    """How the controller runs, or is going to."""

    # The one namespace that it manages, or None for all.
    namespace: str | None = None
    # The namespace and name of its service account, or None for the caller's own credentials.
    account: tuple[str, str] | None = None
    # None if the caller did not say.
    lease_namespace: str | None = None
    ray_address: str | None = None
    trusted_lease_namespaces: tuple[str, ...] = ()

    @property
    def leases_in(self) -> str:
        return self.lease_namespace or Config.lease_namespace


@dataclass(frozen=True)
class Finding:
    """One result of a check, with the fix if something is wrong."""

    status: Severity
    message: str
    fix: str = ""
