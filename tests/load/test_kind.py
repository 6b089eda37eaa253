"""Our side of kind. A script stands in for the program, so these say nothing of kind itself."""

import asyncio
import ipaddress
import os
import stat
import sys
from asyncio.subprocess import PIPE

import pytest
import yaml

from load_tests.targets import Choice, open_target
from load_tests.targets.kind import CONFIG, create_cluster, delete_cluster, kubeconfig_of
from load_tests.targets.limits import RAISED
from load_tests.targets.target import WORKER_LABEL
from reconciler.api.errors import StormrayError
from reconciler.api.keys import ZONE
from stormray.sandbox import RACK
from stormray.sandbox.binaries import KUBERNETES_VERSION
from tests.support.waiting import eventually

SCRIPT = """#!/bin/sh
cd "$(dirname "$0")"
echo "$*" >> calls
case "$1 $2" in
  "version ") echo "kind ${VERSION:-v0.31.0} go1.25.5 linux/amd64" ;;
  "get clusters") cat clusters ;;
  "get kubeconfig") cat kubeconfig ;;
  "create cluster") [ "$FAULT" = fail ] && exit 1
    echo "${3#--name=}" > clusters
    [ "$FAULT" = hang ] && exec sleep 60
    cat kubeconfig > "$KUBECONFIG" ;;
  "delete cluster") : > clusters ;;
esac
"""


@pytest.fixture
def kind(tmp_path, monkeypatch):
    """The script's folder."""
    (tmp_path / "kind").write_text(SCRIPT)
    (tmp_path / "kind").chmod(0o755)
    (tmp_path / "clusters").touch()
    (tmp_path / "kubeconfig").write_text("certificate-authority-data: b3Vycw==\n")
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "the-users"))
    return tmp_path


async def command(*words):
    process = await asyncio.create_subprocess_exec(sys.executable, "-m", "load_tests", *words, stdout=PIPE)
    output, _ = await process.communicate()
    assert process.returncode == 0
    return output.decode()


def test_the_config_has_the_sandboxs_version_and_limits_and_capacity_for_5000_nodes():
    config = yaml.safe_load(CONFIG.read_text())
    patch = yaml.safe_load(config["kubeadmConfigPatches"][0])
    parts = {
        "kube-apiserver": "apiServer",
        "kube-scheduler": "scheduler",
        "kube-controller-manager": "controllerManager",
    }
    assert {program: patch[part]["extraArgs"] for program, part in parts.items()} == RAISED
    assert {node["image"].partition("@sha256:")[0] for node in config["nodes"]} == {
        f"kindest/node:v{KUBERNETES_VERSION}"
    }

    subnet = ipaddress.ip_network(config["networking"]["podSubnet"])
    assert subnet.num_addresses // 256 >= 5000 + len(config["nodes"])
    assert not subnet.overlaps(ipaddress.ip_network("10.96.0.0/16"))
    workers = [node["labels"] for node in config["nodes"] if node["role"] == "worker"]
    assert [len({labels[key] for labels in workers}) for key in (ZONE, RACK, WORKER_LABEL)] == [2, 4, 1]


async def test_a_cluster_is_created_used_and_deleted_without_the_users_kubeconfig(kind, sandbox):
    (kind / "kubeconfig").write_text((sandbox.folder / "admin.kubeconfig").read_text())
    path = kubeconfig_of("stormray-load")

    assert f"kubectl --kubeconfig {path} get nodes" in await command("kind", "create")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    async with open_target(Choice("kind")) as target:
        assert (target.cluster.target, target.controller_kubeconfig) == ("kind", str(path))
    assert await command("kind", "delete") == "Deleted the kind cluster stormray-load.\n"

    assert [line for line in (kind / "calls").read_text().splitlines() if " cluster " in line] == [
        f"create cluster --name=stormray-load --config={CONFIG} --kubeconfig={path} --wait=5m",
        f"delete cluster --name=stormray-load --kubeconfig={path}",
    ]
    assert (path.exists(), (kind / "the-users").exists()) == (False, False)
    assert await delete_cluster("stormray-load") is False


async def test_someone_elses_cluster_is_left_alone(kind):
    (kind / "clusters").write_text("theirs\n")
    with pytest.raises(StormrayError, match="already exists; choose another"):
        await create_cluster("theirs")
    with pytest.raises(StormrayError, match="did not create"):
        await delete_cluster("theirs")

    await create_cluster("reused")
    (kind / "kubeconfig").write_text("certificate-authority-data: dGhlaXJz\n")
    with pytest.raises(StormrayError, match="did not create"):
        await delete_cluster("reused")
    assert "delete" not in (kind / "calls").read_text().split()


async def test_an_interrupted_creation_is_undone(kind, monkeypatch):
    monkeypatch.setenv("FAULT", "hang")
    task = asyncio.create_task(create_cluster("a"))
    await eventually((kind / "clusters").read_text)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert ((kind / "clusters").read_text(), kubeconfig_of("a").exists()) == ("", False)


@pytest.mark.parametrize(
    ("variable", "value", "said"),
    [
        ("FAULT", "fail", "`kind create cluster` failed"),
        ("VERSION", "v0.20.0", r"kind is v0\.20, and the node image needs v0\.31"),
        ("PATH", "/nowhere", "kind is not on PATH"),
    ],
)
async def test_a_failure_is_explained_and_leaves_no_kubeconfig(kind, monkeypatch, variable, value, said):
    monkeypatch.setenv(variable, value)
    with pytest.raises(StormrayError, match=said):
        await create_cluster("a")
    assert not kubeconfig_of("a").exists()
