"""`stormray run --dry-run`."""

import json
import re

import pytest

from reconciler.runtime.shard.dry_run_summary import DryRunSummary
from stormray.sandbox import CONTROLLER, RACK, Topology
from stormray.status.dry_run import conclude
from tests.cli import forked
from tests.cli.workloads import role
from tests.support import manifests
from tests.support.aibrix import AIBrix
from tests.support.command import Controller, stormray
from tests.support.fixtures import fleet, space
from tests.support.waiting import eventually

__all__ = ["fleet", "space"]


@pytest.mark.long
async def test_it_says_what_it_would_write_and_writes_nothing(stage, sandbox, nodes):
    await nodes(Topology(zones=1, racks=1, nodes=1, prefix="dry-").build())
    await stage.apply(role(), key=RACK)
    earlier = len(sandbox.requests(CONTROLLER))
    flags = "--namespace", stage.namespace, "--shards", "3"
    async with Controller(sandbox.controller_kubeconfig, *flags, env={"STORMRAY_DRY_RUN": "true"}) as preview:
        await eventually(lambda: f"would create Pod {stage.namespace}/chat-roleset-" in preview.log)
        assert (await preview.metrics()).total("stormray_actor_up") == 2
    requests = sandbox.requests(CONTROLLER)[earlier:]
    assert requests
    assert [each for each in requests if each.is_write] == []


@pytest.mark.parametrize(
    ("arguments", "env", "said"),
    [
        (["run", "--once"], {}, "add --dry-run"),
        (["run"], {"STORMRAY_ONCE": "true"}, "add --dry-run"),
        (["run", "--once"], {"STORMRAY_DRY_RUN": "true"}, "no kubeconfig"),
        (["run", "--once", "--dry-run"], {}, "no kubeconfig"),
    ],
)
async def test_once_needs_a_dry_run(arguments, env, said):
    outcome = await forked.stormray(*arguments, env=env | {"STORMRAY_METRICS_ADDRESS": "127.0.0.1:0"})
    assert said in outcome.complaint


async def test_once_cannot_be_submitted():
    outcome = await forked.stormray("submit", "--address", "http://127.0.0.1:1", "--", "--dry-run", "--once")
    assert "exit status would be lost" in outcome.complaint


@pytest.mark.parametrize(
    ("summary", "status"),
    [
        (DryRunSummary({}, 0, 0, 3), 0),
        (DryRunSummary({}, 1, 0, 0), 1),
        (DryRunSummary({}, 0, 1, 0), 1),
        (DryRunSummary({}, 0, 0, 0, "it waited"), 1),
    ],
)
def test_only_a_complete_dry_run_that_deletes_no_pod_succeeds(summary, status, capsys):
    assert conclude(summary, "text") == status
    assert ("is complete" in capsys.readouterr().out) == (not summary.incomplete)


@pytest.mark.long
async def test_once_ends_with_counts_and_fails_if_a_takeover_would_delete_a_pod(sandbox, space, fleet):
    def chat(image):
        surging = {"maxSurge": 1, "maxUnavailable": 0}
        roles = manifests.three_forms(1, image=image)
        return manifests.service(*roles, replicas=2, strategy=surging, topologyPolicy=manifests.BY_RACK)

    flags = "--dry-run", "--once", "-n", space.name, "--metrics-address", "127.0.0.1:0"
    command = "run", "--kubeconfig", sandbox.controller_kubeconfig, *flags
    await AIBrix(space).deploy(chat("engine:1"), indexes=(0, 1))
    await space.ready_pods(8)

    safe = await stormray(*command)
    await space.apply(chat("engine:2"))
    unsafe = await stormray(*command, "--log-format", "json")

    assert safe.status == 0, safe
    assert re.search(r"^Pod +0 +8 +0 +0$", safe.stdout, re.MULTILINE)
    assert "Pods that would be deleted: 0\n" in safe.stdout
    assert safe.stdout.endswith("The dry run is complete.\n")
    assert unsafe.status == 1, unsafe
    summary = json.loads(unsafe.stdout)
    assert (summary["pods_deleted"], summary["pods_deleted_later"], summary["incomplete"]) == (0, 8, "")
    assert summary["writes"]["Pod"]["create"] == 4
    assert sum("would delete Pod" in json.loads(line)["message"] for line in unsafe.stderr.splitlines()) == 8
    assert space.writes() == []


@pytest.mark.long
async def test_once_fails_if_it_is_stopped_before_its_end(sandbox, namespace):
    preview = Controller(sandbox.controller_kubeconfig, "--dry-run", "--once", "-n", namespace)
    await preview.start()
    await eventually(lambda: "serving /metrics" in preview.log or not preview.running)

    assert await preview.stop() == 1
    assert "the dry run is incomplete" in preview.log
