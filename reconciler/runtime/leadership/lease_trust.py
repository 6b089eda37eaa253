"""Which namespaces' Leases a job obeys, and its watch on the Leases in all others.

Whoever may edit a namespace can write a Lease there, so an untrusted one must never keep a job from leading.
It may still be a real job's, which would be a second writer, so it is reported.
"""

import asyncio
import logging
from collections.abc import Iterable

from reconciler.api import keys
from reconciler.api.text import listed
from reconciler.kube.errors import Forbidden, KubeError
from reconciler.kube.leases import Lease, Leases, LeaseTiming
from reconciler.runtime.config import Config

log = logging.getLogger(__name__)

EVERY_NAMESPACE = "*"
# Where the manifests install the controller.
SYSTEM_NAMESPACE = "stormray-system"


def trusted_namespaces(own: str, named: Iterable[str]) -> list[str]:
    return list(dict.fromkeys((own, SYSTEM_NAMESPACE, *named)))


def competes(lease: Lease, namespace: str | None) -> bool:
    """Whether it is held for anything that a job for `namespace` manages. None is for all namespaces."""
    return bool(lease.holder) and (
        namespace is None or lease.annotation(keys.LEASE_SCOPE) in (namespace, EVERY_NAMESPACE)
    )


class UntrustedLeases:
    """Polls for competing Leases in namespaces that the job does not trust, and warns of them.

    It has connections of its own, since anyone can make this list long.
    """

    def __init__(self, config: Config) -> None:
        self._config, self._leases = config, Leases(config.access, LeaseTiming(config.lease_seconds))
        # The job's own Lease namespace comes first.
        self.trusted = trusted_namespaces(config.lease_namespace, config.trusted_lease_namespaces)
        self._forbidden = False
        # The caller opens it.
        self.client = self._leases.client
        # Those that compete with this job and have not expired, as NAMESPACE/NAME.
        self.held: list[str] = []

    async def run(self) -> None:
        while True:
            await self.refresh()
            await asyncio.sleep(self._leases.timing.duration)

    async def refresh(self) -> None:
        """If the server gives no answer, the last one stands."""
        try:
            leases = await self._leases.labelled_anywhere(keys.LEASE)
        except KubeError as error:
            forbidden = isinstance(error, Forbidden)
            if not (forbidden and self._forbidden):
                log.warning("a job with Leases outside %s would go unseen: %s", listed(self.trusted), error)
            self._forbidden = forbidden
            return
        before, self.held = self.held, sorted("/".join(each.key) for each in filter(self._counts, leases))
        if set(self.held) - set(before):
            log.warning(
                "ignoring the Lease %s, in an untrusted namespace. If a Stormray job holds it, two may write "
                "at once: stop that job, or name its namespace with --trusted-lease-namespace",
                listed(self.held),
            )

    def _counts(self, lease: Lease) -> bool:
        return (
            lease.key[0] not in self.trusted
            and competes(lease, self._config.namespace)
            and not self._leases.is_free(lease)
        )
