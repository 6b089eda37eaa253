"""`stormray demo`, from start to finish."""

import re
from pathlib import Path

from reconciler.api.keys import API_VERSION
from stormray.sandbox import GPU
from tests.cli.workloads import role, service, written
from tests.support.command import stormray

# A row of the legend: its letter, ready pods, rack and reason.
ROW = re.compile(r"(?m)^([A-Z]) +\S+ +(\d+/\d+) +\d+ +z\d +(r\d) +(\S+) +Ready")


async def test_every_group_is_ready_in_a_rack_of_its_own(tmp_path):
    (tmp_path / "numpy.py").write_text("raise SystemExit('imported from the working directory')")
    outcome = await stormray("demo", cwd=tmp_path, env={"STORMRAY_NAMESPACE": "elsewhere"})
    assert (outcome.status, outcome.stderr) == (0, "")
    assert ROW.findall(outcome.stdout) == [(g, "6/6", f"r{n}", "Planned") for n, g in enumerate("ABCD", 1)]
    assert re.search(r"z2-r4-n\d DDDDDDDD D decode", outcome.stdout)


async def test_a_file_gets_the_cluster_that_it_asks_for(tmp_path):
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
    file = written(
        tmp_path,
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings", "namespace": "prod"}},
        {"apiVersion": "example.com/v1", "kind": "Route", "metadata": {"name": "[bold]front"}},
        service(engine, replicas=2, key="example.com/island", namespace="prod"),
        {"apiVersion": API_VERSION, "kind": "PodSet", "metadata": {"name": "alone"}, "spec": podset},
    )
    outcome = await stormray("demo", "-f", file, "--timeout", 30)
    assert (outcome.status, outcome.stderr) == (0, "")
    assert "3 of 3 groups and 8 of 8 pods are Ready" in outcome.stdout
    assert "left out Route [bold]front" in outcome.stdout


async def test_a_misspelt_field_is_reported_at_its_line(tmp_path):
    file = written(tmp_path, service(role(), pasued=True))
    line = Path(file).read_text().splitlines().index("  pasued: true") + 1
    complaint = (await stormray("demo", "-f", file)).complaint
    assert complaint == f'stormray: {file}:{line}: StormService chat: unknown field "spec.pasued"'


async def test_an_object_that_the_controller_refuses_ends_the_demo_with_its_reason(tmp_path):
    outcome = await stormray("demo", "-f", written(tmp_path, service(role("twin"), role("twin"))))
    assert re.search(r"StormService chat: .*roles\[1\].name", outcome.complaint)


async def test_a_timeout_says_what_was_awaited(tmp_path):
    file = written(tmp_path, service(role(schedulerName="volcano")))
    outcome = await stormray("demo", "-f", file, "--timeout", 4)
    assert re.search(r"not Ready after 4 s: .* the scheduler volcano", outcome.complaint)
    assert "not Ready" in outcome.stdout
