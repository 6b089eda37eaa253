"""The real command, up to the point where it would start Ray."""

import socket
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
import typer.main
import yaml

from reconciler.kube.resources import OUR_KINDS, ROLESCALERS
from stormray.cli import COMMANDS, MODULES, app
from stormray.cli.options import absolute_kubeconfig
from stormray.sandbox import Sandbox
from tests.cli.forked import stormray

RUN = ("run", "--metrics-address", "127.0.0.1:0")


@pytest.fixture
def closed_address():
    """Bound, so that nobody else can take it, but not listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


async def test_version():
    assert (await stormray("--version")).stdout == f"stormray {metadata.version('stormray')}\n"


def test_parsing_arguments_imports_nothing_heavy():
    modules = ", ".join(f"stormray.cli.{MODULES.get(name, name)}" for name in COMMANDS if name != "sandbox")
    probe = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True)
    assert {"ray", "aiohttp", "pydantic", "numpy"}.isdisjoint(loaded.stdout.split())


def test_every_flag_of_run_has_a_variable():
    for option in typer.main.get_command(app).get_command(None, "run").params:
        if not option.hidden:
            assert option.envvar == f"STORMRAY_{option.name.upper()}"


def test_actors_get_a_kubeconfig_path_that_works_from_any_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", "a::/b")
    assert absolute_kubeconfig(None) == f"{Path.cwd()}/a:/b"
    assert absolute_kubeconfig("c") == f"{Path.cwd()}/c"


@pytest.mark.parametrize(
    ("arguments", "env", "said"),
    [
        pytest.param(["rnu"], {}, "No such command 'rnu'", id="command"),
        pytest.param(["run", "--shards", "65"], {}, "--shards", id="too-many-shards"),
        pytest.param(["run"], {"STORMRAY_PIN": "rack"}, "'rack' is not one of", id="variable"),
        pytest.param(["run", "--qps", "nan"], {}, "not a number above 0", id="rate"),
        pytest.param(["run", "--pool-label", "gpu=h200"], {}, "not a label's key", id="pool"),
        pytest.param(["run", "-n", "Prod"], {}, "not a namespace's name", id="namespace"),
        pytest.param(["run", "--metrics-address", "9464"], {}, "is not HOST:PORT", id="address"),
        pytest.param([*RUN, "--ray-address", "http://127.0.0.1:1"], {}, "is not HOST:PORT", id="ray-url"),
        pytest.param([*RUN], {}, "no kubeconfig at /nonexistent/kubeconfig", id="kubeconfig"),
        pytest.param(["install", "--kubeconfig", "/[red]\x1b"], {}, r"at /[red]\x1b;", id="markup"),
        pytest.param(["rollout"], {}, "Missing command", id="subcommand"),
        pytest.param(["rollout", "undo", "deployment/chat"], {}, "neither a name nor", id="other-kind"),
        pytest.param(["rollout", "status", "a", "--timeout", "5 min"], {}, "not a duration", id="duration"),
        pytest.param(["status", "-o", "xml"], {}, "'xml' is not one of", id="format"),
        pytest.param(["demo", "-f", "/nonexistent.yaml"], {}, "no such file", id="file"),
        pytest.param(["demo", "make-room", "-f", "a.yaml"], {}, "has its own manifests", id="scenario"),
    ],
)
async def test_a_mistake_gets_one_line(arguments, env, said):
    assert said in (await stormray(*arguments, env=env)).complaint


async def test_a_taken_port(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        outcome = await stormray("run", "--kubeconfig", sandbox.kubeconfig, "--metrics-address", address)
    assert f"{address}: the port is taken" in outcome.complaint


async def test_an_unreachable_api_server(sandbox, closed_address, tmp_path):
    config = yaml.safe_load(Path(sandbox.kubeconfig).read_text())
    config["clusters"][0]["cluster"] = {"server": f"https://{closed_address}"}
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    for command in (RUN, ["install"]):
        outcome = await stormray(*command, "--kubeconfig", "config", cwd=tmp_path)
        assert f"cannot reach the API server at https://{closed_address}" in outcome.complaint


async def test_an_unreachable_ray_cluster(sandbox, closed_address):
    outcome = await stormray(*RUN, "--kubeconfig", sandbox.kubeconfig, "--ray-address", closed_address)
    assert f"cannot reach the Ray cluster at {closed_address}" in outcome.complaint


async def test_missing_crds_are_named_and_install_provides_them():
    async with Sandbox() as bare:
        for command in (RUN, ["status"], ["rollout", "history", "chat"]):
            assert "stormray install" in (await stormray(*command, "--kubeconfig", bare.kubeconfig)).complaint
        for _ in ("installs", "changes nothing"):
            outcome = await stormray("install", "--kubeconfig", bare.kubeconfig)
            assert (outcome.status, outcome.stdout.count("established")) == (0, 4)
            for resource in (*OUR_KINDS.values(), ROLESCALERS):
                assert await bare.client.list(resource) == []
