"""The `stormray run` that a package's tests share, and waiting until it has seen what a test has set up.

Placement watches each kind separately. An owner that is applied right after its nodes can reach it before
they do, and is then placed on a cluster that the test does not describe.
"""

import contextlib

from reconciler.kube.resources import CLAIM_TEMPLATES, CLAIMS, QUOTAS, RESOURCE_CLAIMS
from tests.support.command import Controller
from tests.support.waiting import eventually

# The kinds, other than pods, that a test creates in its namespace for placement to take into account.
CONSTRAINTS = QUOTAS, CLAIMS, CLAIM_TEMPLATES, RESOURCE_CLAIMS

_by_sandbox = {}


@contextlib.asynccontextmanager
async def shared_controller(account, *flags):
    async with Controller(account.kubeconfig, *account.flags, *flags) as running:
        _by_sandbox[account.sandbox] = running
        try:
            yield running
        finally:
            del _by_sandbox[account.sandbox]


async def seen_by_placement(sandbox, *resources):
    """Waits until placement has as many of each as the server. One that starts later lists them anyway."""

    async def counts_agree():
        scrape = await _by_sandbox[sandbox].metrics()
        for each in resources:
            cached = scrape.total("stormray_cached_objects", actor="placement", kind=each.kind)
            assert cached == len(await sandbox.client.list(each)), each.kind
        return True

    if sandbox in _by_sandbox:
        await eventually(counts_agree, 60, interval=0.01)


@contextlib.asynccontextmanager
async def adding(sandbox, *resources):
    """Ends once placement has what the block creates, for which it must first have seen all deletions."""
    await seen_by_placement(sandbox, *resources)
    yield
    await seen_by_placement(sandbox, *resources)
