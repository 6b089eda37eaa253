"""`stormray demo`, once for each way in which it ends. tests/e2e/test_demo_reasons.py has why it gives up."""

import asyncio
import os
import re
import signal
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest

from reconciler.api.keys import API_VERSION
from reconciler.kube.access import Access
from reconciler.kube.client import Client
from reconciler.kube.resources import STORMSERVICES
from stormray.common.manifests import ManifestError
from stormray.demo import prerequisites
from stormray.demo.show import load
from stormray.demo.snapshot import DemoSnapshot, identity, take_snapshot
from stormray.sandbox import GPU
from stormray.sandbox.identity import ADMIN
from tests.cli.workloads import role, service, written
from tests.support.command import alive, stormray
from tests.support.devices import claiming
from tests.support.dumps import as_yaml
from tests.support.manifests import roleset
from tests.support.waiting import eventually

# A row of the legend: its letter, ready pods, rack and reason.
ROW = re.compile(r"(?m)^([A-Z]) +\S+ +(\d+/\d+) +\d+ +z\d +(r\d) +(\S+) +Ready")
NEVER_READY = roleset(role(schedulerName="absent"), name="never")


@pytest.mark.long
async def test_every_group_is_ready_in_a_rack_of_its_own(tmp_path):
    (tmp_path / "numpy.py").write_text("raise SystemExit('imported from the working directory')")
    outcome = await stormray("demo", cwd=tmp_path, env={"STORMRAY_NAMESPACE": "elsewhere"})
    assert (outcome.status, outcome.stderr) == (0, "")
    assert "4 of 4 groups and 24 of 24 pods are Ready" in outcome.stdout
    assert ROW.findall(outcome.stdout) == [(g, "6/6", f"r{n}", "Planned") for n, g in enumerate("ABCD", 1)]
    assert re.search(r"z2-r4-n\d DDDDDDDD D decode", outcome.stdout)
    assert "stormray demo make-room" in outcome.stdout


@pytest.mark.long
async def test_make_room_draws_each_stage_of_the_moves():
    outcome = await stormray("demo", "make-room", env={"COLUMNS": "80"})
    assert (outcome.status, outcome.stderr) == (0, "")
    fragmented, starting, going, done = outcome.stdout.split("─ zone z1 ")[1:]

    assert Counter(rack for _, _, rack, _ in ROW.findall(fragmented)) == {f"r{n}": 2 for n in range(1, 5)}
    (rack,) = re.findall(r"rack (r\d), nominated for K", starting)
    moves = re.findall(
        r"(\w) makes room for K: its successor (\w) is starting in r\d, and \1 still", starting
    )
    assert len(moves) == starting.count("(new)") == going.count("(going)") == 2
    assert (
        re.findall(r"(\w) makes room for K: its successor (\w) is Ready in r\d, and \1 goes", going) == moves
    )
    racks = {letter: rack for letter, _, rack, _ in ROW.findall(done)}
    assert racks.keys() == set("ABCDEFGHIJK") - {old for old, _ in moves}
    assert [letter for letter in racks if racks[letter] == rack] == ["K"]


def demanding() -> list[dict]:
    engine = role(
        replicas=3,
        limits={GPU: 8, "example.com/rdma": 1},
        nodeSelector={"chip": "big"},
        serviceAccountName="engine",
        priorityClassName="serving",
        runtimeClassName="nvidia",
        volumes=[{"name": "weights", "persistentVolumeClaim": {"claimName": "weights"}}],
    )
    podset = {"podGroupSize": 2, "template": role()["template"]}
    return [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings", "namespace": "prod"}},
        {"apiVersion": "example.com/v1", "kind": "Route", "metadata": {"name": "[bold]front"}},
        service(engine, replicas=2, key="example.com/island", namespace="prod"),
        {"apiVersion": API_VERSION, "kind": "PodSet", "metadata": {"name": "alone"}, "spec": podset},
    ]


async def all_else_is_ready(client: Client) -> bool:
    seen = await take_snapshot(client)
    rest = DemoSnapshot(
        [each for each in seen.objects if identity(each)[1] != "never"],
        [pod for pod in seen.pods if pod.group[1] != "never"],
    )
    return (rest.ready, len(rest.groups), len(rest.pods)) == (True, 3, 8)


@pytest.mark.long
async def test_a_file_gets_the_cluster_that_it_asks_for_and_ctrl_c_leaves_nothing(tmp_path):
    file = written(tmp_path, *demanding(), NEVER_READY)
    demo = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "stormray", "demo", "-f", file),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        start_new_session=True,
    )
    try:
        assert b"left out Route [bold]front" in await demo.stdout.readuntil(b"Applied")
        processes = psutil.Process(demo.pid).children(recursive=True)
        folders = {each.name(): Path(each.cwd()) for each in processes if each.name() in ("etcd", "raylet")}
        async with Client(Access(str(folders["etcd"] / f"{ADMIN}.kubeconfig"))) as client:
            await eventually(lambda: all_else_is_ready(client), timeout=60)
    finally:
        os.killpg(demo.pid, signal.SIGINT)
        _, stderr = await demo.communicate()
    assert (demo.returncode, stderr) == (130, b"")
    await eventually(lambda: not alive(processes), timeout=5)
    assert [folder.exists() for folder in folders.values()] == [False, False]


@pytest.mark.long
async def test_giving_up_draws_what_there_is_and_says_why(tmp_path):
    outcome = await stormray("demo", "-f", written(tmp_path, NEVER_READY), "--timeout", 1)
    assert re.fullmatch(r"stormray: not Ready after 1 s: (Pod|RoleSet) never.+", outcome.complaint)
    assert "not Ready" in outcome.stdout


async def test_a_misspelt_field_is_reported_at_its_line(client, tmp_path):
    file = written(tmp_path, service(role(), pasued=True))
    line = Path(file).read_text().splitlines().index("  pasued: true") + 1
    (demand,), _ = load(file)
    with pytest.raises(ManifestError) as raised:
        await prerequisites.create(client, STORMSERVICES, demand.manifest, dry_run=True)
    assert str(raised.value) == f'{file}:{line}: StormService chat: unknown field "spec.pasued"'


@pytest.mark.parametrize(
    "fields", [{"computeDomain": {"claimName": "imex"}}, {"roles": [claiming("a", 1, "gpus")]}]
)
async def test_a_file_that_needs_dra_is_refused_at_once(tmp_path, fields):
    (path := tmp_path / "app.yaml").write_text(as_yaml(roleset(**fields)))
    assert "run it on `stormray sandbox --dra`" in (await stormray("demo", "-f", path)).complaint
