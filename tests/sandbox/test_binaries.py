"""Where the programs come from. Nothing here uses the network."""

import asyncio
import platform
from pathlib import Path

import pytest
import rattler

from stormray.sandbox import SandboxError, binaries
from stormray.sandbox.binaries import PROGRAMS, ensure_binaries
from stormray.sandbox.binaries.prometheus import ensure_prometheus, find_prometheus


def fill(folder: Path, programs=PROGRAMS) -> Path:
    folder.mkdir(parents=True)
    for name in programs:
        (folder / name).touch(0o700)
    return folder


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch) -> Path:
    """An empty cache on a machine with none of the programs, where a fetch makes empty ones."""

    async def solve(*_, **__):
        await asyncio.sleep(0)
        return []

    async def install(_, prefix, *__, **___):
        fill(prefix / "bin")

    monkeypatch.setattr(rattler, "solve", solve)
    monkeypatch.setattr(rattler, "install", install)
    monkeypatch.setattr(binaries, "cache_prefix", lambda: tmp_path / "cache" / "prefix")
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)
    return tmp_path / "cache"


async def test_assets_come_before_path_and_path_before_a_fetch(tmp_path, monkeypatch):
    on_path = fill(tmp_path / "path")
    assert (await ensure_binaries()).etcd == on_path / "etcd"
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(assets := fill(tmp_path / "assets")))
    assert (await ensure_binaries()).etcd == assets / "etcd"


async def test_a_lone_kubectl_on_path_is_not_used(tmp_path, cache):
    fill(tmp_path / "path", ["kubectl"])
    assert (await ensure_binaries()).kubectl == cache / "prefix/bin/kubectl"


async def test_incomplete_assets_are_explained(tmp_path, monkeypatch):
    monkeypatch.setenv(
        "KUBEBUILDER_ASSETS", str(fill(tmp_path / "assets", ["etcd", "kube-apiserver", "kubectl"]))
    )
    with pytest.raises(SandboxError, match="has no executable kube-scheduler: add it, or unset the variable"):
        await ensure_binaries()


async def test_concurrent_fetches_leave_one_whole_install(cache):
    assert len(set(await asyncio.gather(ensure_binaries(), ensure_binaries()))) == 1
    assert [path.name for path in cache.iterdir()] == ["prefix"]


async def test_a_failed_fetch_is_one_line_and_leaves_nothing(cache, monkeypatch):
    async def install(_, prefix, *__, **___):
        fill(prefix / "bin", ["etcd"])
        raise OSError("no space\nleft")

    monkeypatch.setattr(rattler, "install", install)
    with pytest.raises(SandboxError, match=r"\(no space left\)"):
        await ensure_binaries()
    assert list(cache.iterdir()) == []


async def test_a_platform_without_binaries_is_one_line(monkeypatch, capsys):
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    with pytest.raises(SandboxError, match=r"^the sandbox has no Kubernetes binaries for Windows on .*$"):
        await ensure_binaries()
    assert capsys.readouterr().err == ""


def stand_in(folder: Path, name: str, script: str) -> None:
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n")
    (folder / name).chmod(0o700)


@pytest.mark.parametrize("held", ["prometheus promtool", "$6"], ids=["one-package", "two-packages"])
def test_prometheus_is_unpacked_once_and_path_comes_first(tmp_path, held):
    stand_in(tmp_path / "path", "apt-get", f'[ "$5" = update ] || echo {held} > "$6_1.deb"')
    stand_in(tmp_path / "path", "dpkg-deb", 'for n in $(cat "$2"); do install -D "$2" "$3/usr/bin/$n"; done')
    assert find_prometheus() is None
    fetched = ensure_prometheus()
    assert find_prometheus() == fetched
    assert list(fetched.promtool.parents[1].iterdir()) == [fetched.promtool.parent]
    for name in ("prometheus", "promtool"):
        stand_in(tmp_path / "path", name, "")
    assert ensure_prometheus().promtool == tmp_path / "path/promtool"


def test_a_prometheus_that_cannot_be_fetched_is_one_line(tmp_path):
    with pytest.raises(SandboxError, match=r"^Prometheus can be fetched only with apt-get: put .*$"):
        ensure_prometheus()
    for name in ("apt-get", "dpkg-deb"):
        stand_in(tmp_path / "path", name, "echo W: slow >&2; echo E: no route >&2; exit 100")
    with pytest.raises(SandboxError, match=r"^cannot fetch Prometheus into \S+ \(E: no route\): put .*$"):
        ensure_prometheus()
    assert find_prometheus() is None
