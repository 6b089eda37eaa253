"""What one `stormray move` does with its selection. However it ends, its report says what was written."""

import asyncio
from collections.abc import Callable

from reconciler.api.errors import one_line
from reconciler.kube.errors import KubeError
from reconciler.runtime.config import Config
from stormray.common.connection import ScopedClient
from stormray.inventory.snapshot import read_cluster, read_specs
from stormray.move import requests
from stormray.move.preview import preview
from stormray.move.progress import Follower, newcomers
from stormray.move.report import GroupMove, MoveReport
from stormray.move.selection import Selection
from stormray.simulate.admission import read_admissions

Show = Callable[[GroupMove], None]


async def dry_run(scope: ScopedClient, selection: Selection, config: Config, report: MoveReport) -> None:
    cluster = await read_cluster(scope.client)
    await read_specs(scope.client, cluster, scope.namespace)
    await read_admissions(scope.client, cluster, [each.roleset for each in selection.targets])
    preview(cluster, selection.targets, config)
    report.notes += cluster.notes


async def cancel(scope: ScopedClient, selection: Selection, dry: bool, show: Show) -> None:
    for target in selection.targets:
        await requests.cancel(scope.client, target, dry)
        show(target.move)


async def ask(
    scope: ScopedClient,
    selection: Selection,
    wait: bool,
    timeout: float | None,
    report: MoveReport,
    show: Show,
) -> None:
    try:
        for target in selection.targets:
            if target.move.state == "Selected":
                writing = asyncio.ensure_future(requests.request(scope.client, target))
                try:
                    await asyncio.shield(writing)
                finally:
                    # After Ctrl-C too, or the report could not say whether this request stands.
                    await writing
            show(target.move)
        if wait:
            async with asyncio.timeout(timeout):
                await Follower(scope.client, selection.targets, show).follow()
            report.items += await newcomers(scope, selection) if selection.nodes else ()
    except KubeError as error:
        report.stopped = one_line(error)
    except TimeoutError:
        report.stopped = f"timed out after {timeout:g} s"
