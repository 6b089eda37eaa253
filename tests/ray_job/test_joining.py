"""`stormray run` on a cluster that someone else started."""

import asyncio
import re
import sys
from importlib import metadata

import pytest

from reconciler.kube.resources import LEASES
from tests.ray_job.conftest import ON_HEAD
from tests.support.command import Controller
from tests.support.waiting import eventually


@pytest.mark.long
async def test_a_plain_ray_job_joins_its_cluster_and_stops_within_rays_three_seconds(cluster, space, flags):
    await cluster.job(
        "submit", "--submission-id=plain", "--no-wait", "--", "stormray", "run", *flags, *ON_HEAD
    )

    def ready():
        assert "ready: every cache is synced" in cluster.job_log("plain"), cluster.job_log("plain")
        return cluster.job_log("plain")

    assert f"joining Ray at {cluster.address}\n" in await eventually(ready, 120)
    assert cluster.ask_each(lambda each: each.name()).count("gcs_server") == 1
    assert all(lease["spec"]["holderIdentity"] for lease in await space.list(LEASES))
    await cluster.job("stop", "plain")
    assert [lease["spec"].get("holderIdentity") or None for lease in await space.list(LEASES)] == [None] * 2


@pytest.mark.long
async def test_a_driver_that_cannot_use_the_cluster_says_why(cluster, sandbox, flags, tmp_path):
    async def refusal(*more, prelude="pass", env=None):
        driver = Controller(
            "", *flags, "--ray-address", cluster.address, *more, env=cluster.env | (env or {})
        )
        driver.command[2:4] = ["-c", f"{prelude}; from stormray.cli import main; main()"]
        await driver.start()
        assert await driver.wait() == 1, driver.log
        return driver.log.splitlines()[-1]

    selector, version = await asyncio.gather(
        refusal(env={"STORMRAY_RAY_NODE_SELECTOR": "pool=in(gpu, spot),zone=!a"}),
        refusal("--dry-run", prelude="import ray; ray.__version__ = '2.0.0'"),
    )

    assert re.match(
        r"stormray: --ray-node-selector .* none of Ray's \d live nodes: they have pool=control, pool=head",
        selector,
    )
    python = sys.version.split()[0]
    assert (
        f"it runs Ray {metadata.version('ray')} on Python {python}, and this is Ray 2.0.0 on Python {python};"
        in version
    )
