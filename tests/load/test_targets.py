"""Simulated nodes beside real ones, on a control plane that runs every default controller."""

import asyncio
import contextlib
import secrets
import sys

import pytest

from load_tests.targets import RUN_LABEL, Choice, existing, open_target
from load_tests.targets.daemon_sets import DAEMON_SETS
from load_tests.targets.limits import limits_of
from load_tests.targets.target import SIMULATED, WORKER_LABEL, alongside
from reconciler.api.errors import StormrayError
from reconciler.kube.resources import LEASES, NAMESPACES, NODES, PODS, ROLESETS, SERVICE_ACCOUNTS
from stormray.sandbox import Sandbox, SimNode
from stormray.sandbox.concurrently import WIDTH, for_each
from tests.sandbox.pods import Pods, conditions, is_ready
from tests.support.waiting import eventually

pytestmark = pytest.mark.long

SIMULATED_NAMES = ("sim-a", "sim-b", *(f"many-{index}" for index in range(200)))
CONTAINERS = [{"name": "main", "image": "agent:1"}]
EVERY_TAINT = [{"operator": "Exists"}]


@pytest.fixture(scope="module")
async def cluster():
    """`real` has a heartbeat, and no kubelet that would do anything to its pods."""
    flags = {
        "kube-apiserver": {"disable-admission-plugins": ""},
        "kube-controller-manager": {
            "node-monitor-grace-period": "4s",
            "node-monitor-period": "500ms",
            "allocate-node-cidrs": "true",
            "cluster-cidr": "10.128.0.0/11",
        },
    }
    fleet = [SimNode("real", {WORKER_LABEL: "true"})]
    async with Sandbox(fleet, crds=True, controllers=["*"], flags=flags) as box:
        box.kubelet.silence(*SIMULATED_NAMES)
        box.kubelet.delay_start(3600)
        box.kubelet.keep_terminating()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(existing, "HEARTBEAT_SECONDS", 1.0)
            yield box


def target_on(cluster, **more):
    return open_target(Choice(kubeconfig=cluster.kubeconfig, allow_existing=True, **more))


async def pods_in_new_namespace(client, labels=None) -> Pods:
    name = f"space-{secrets.token_hex(3)}"
    await client.create(NAMESPACES, {"metadata": {"name": name, "labels": labels or {}}})
    await eventually(lambda: client.find(SERVICE_ACCOUNTS, name, "default"))
    return Pods(client, name)


async def names(client, resource, namespace=None) -> set[str]:
    return {each["metadata"]["name"] for each in await client.list(resource, namespace)}


@contextlib.asynccontextmanager
async def daemon_set(client, name, **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": CONTAINERS, **spec}}
    body = {"selector": {"matchLabels": {"app": name}}, "template": template}
    await client.create(DAEMON_SETS, {"metadata": {"namespace": "kube-system", "name": name}, "spec": body})
    try:
        yield
    finally:
        await client.delete(DAEMON_SETS, "kube-system", name)


async def test_nodes_outlive_the_grace_period_unless_silent_and_get_no_daemons(cluster):
    client = cluster.client

    async def unready():
        return {node["metadata"]["name"] for node in await client.list(NODES) if not is_ready(node)}

    async def all_ready():
        return not await unready()

    linux = {"kubernetes.io/os": "linux"}
    async with (
        daemon_set(client, "kindnet", tolerations=EVERY_TAINT, nodeSelector=linux, hostNetwork=True),
        daemon_set(client, "logs"),
        target_on(cluster) as target,
    ):
        await target.add_nodes([SimNode("sim-a"), SimNode("sim-b")])
        await cluster.add_nodes([SimNode("silent")])
        with cluster.kubelet.silence("silent"):
            # It is the youngest, so the others have been there for longer than the grace period.
            assert await eventually(unready) == {"silent"}
        await eventually(all_ready)

        node = await client.get(NODES, None, "sim-a")
        assert [taint["key"] for taint in node["spec"]["taints"]] == [SIMULATED]
        assert node["spec"]["podCIDR"].startswith("10.128.")
        assert "addresses" not in node["status"]
        assert await names(client, LEASES, "kube-node-lease") == {"real", "silent", "sim-a", "sim-b"}
        daemons = await client.list(PODS, "kube-system")
        assert {pod["spec"].get("nodeName") for pod in daemons} - {None} == {"real", "silent"}
        assert (await client.get(DAEMON_SETS, "kube-system", "kindnet"))["status"][
            "desiredNumberScheduled"
        ] == 2
        await cluster.remove_nodes(["silent"])
    assert await names(client, NODES) == await names(client, LEASES, "kube-node-lease") == {"real"}


async def test_only_the_runs_pods_on_its_nodes_are_touched(cluster):
    client = cluster.client
    theirs = await pods_in_new_namespace(client)
    async with target_on(cluster) as target:
        ours = await pods_in_new_namespace(client, target.labels)
        load = {"nodeSelector": target.node_selector, "tolerations": target.tolerations}
        await target.add_nodes([SimNode("sim-a")])
        await theirs.create("plain")
        await theirs.create("stray", nodeName="sim-a")
        await theirs.create("alike", nodeName="real", **load)
        await theirs.create("leaving", nodeName="real")
        await theirs.delete("leaving")

        assert (await ours.start("load", **load))["spec"]["nodeName"] == "sim-a"
        await theirs.until("plain", lambda pod: pod["spec"].get("nodeName") == "real")
        for action in (target.lose_node("real"), target.remove_nodes(["real"])):
            with pytest.raises(StormrayError, match="real is not one of this run's"):
                await action
        with pytest.raises(StormrayError, match='"real" already exists'):
            await target.add_nodes([SimNode("real")])

        await target.lose_node("sim-a")
        assert conditions(await ours.find("load"))["Ready"]["status"] == "False"
        await target.recover_node("sim-a")
        await ours.until("load", is_ready)
        found = {
            pod["metadata"]["name"]: pod["status"]["phase"]
            for pod in await client.list(PODS, theirs.namespace)
        }
        assert found == dict.fromkeys(("plain", "stray", "alike", "leaving"), "Pending")

    assert await names(client, NODES) == {"real"}
    assert await names(client, PODS, theirs.namespace) == {"plain", "alike", "leaving"}
    assert await names(client, PODS, ours.namespace) == set()


async def test_a_daemon_set_that_nothing_keeps_off_stops_the_run(cluster):
    async with daemon_set(cluster.client, "agent", tolerations=EVERY_TAINT), target_on(cluster) as target:
        with pytest.raises(StormrayError, match="DaemonSet kube-system/agent would run on every simulated"):
            await target.add_nodes([SimNode("sim-a")])
        assert await names(cluster.client, NODES) == {"real"}


async def test_a_cancelled_run_leaves_no_node(cluster):
    targets = []

    async def run():
        async with target_on(cluster) as target:
            targets.append(target)
            await target.add_nodes(map(SimNode, SIMULATED_NAMES))
            await asyncio.Event().wait()

    task = asyncio.create_task(run())
    await eventually(lambda: targets and targets[0].nodes, interval=0.001)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await names(cluster.client, NODES) == {"real"}


async def test_real_nodes_are_used_as_they_are(cluster):
    async with target_on(cluster, real_nodes=True) as target:
        assert ([node.name for node in target.nodes], target.cluster.real_nodes) == (["real"], True)
        pods = await pods_in_new_namespace(target.client, target.labels)
        await pods.create("a", nodeSelector=target.node_selector, tolerations=target.tolerations)
        await pods.until("a", lambda pod: pod["spec"].get("nodeName") == "real")
        with pytest.raises(StormrayError, match="cannot add, lose or remove"):
            await target.lose_node("real")
        await target.remove_nodes()
    assert await names(cluster.client, NODES) == {"real"}


async def test_clean_removes_what_a_killed_run_left(cluster):
    async def clean(*flags):
        words = ("-m", "load_tests", "clean", "--kubeconfig", cluster.kubeconfig, "--allow-existing", *flags)
        process = await asyncio.create_subprocess_exec(sys.executable, *words, stdout=asyncio.subprocess.PIPE)
        output, _ = await process.communicate()
        assert process.returncode == 0
        return output.decode()

    client, taints = cluster.client, [{"key": SIMULATED, "effect": "NoSchedule"}]
    dead, other = {RUN_LABEL: "dead"}, {RUN_LABEL: "other"}
    for node in (
        SimNode("sim-a", dead, taints=taints),
        SimNode("sim-b", other, taints=taints),
        SimNode("mislabelled", dead),
    ):
        await client.create(NODES, node.manifest("2026-01-01T00:00:00Z"))
    pods = await pods_in_new_namespace(client, dead)
    await pods.create("a", nodeName="sim-a")
    metadata = {"namespace": pods.namespace, "name": "held", "finalizers": ["example.com/hold"]}
    spec = {"roles": [{"name": "main", "template": {"spec": {"containers": CONTAINERS}}}]}
    await client.create(
        ROLESETS, {"apiVersion": ROLESETS.api_version, "kind": "RoleSet", "metadata": metadata, "spec": spec}
    )

    assert "Would remove 1 node and 0 namespaces of run other.\n" in await clean("--dry-run")
    assert await clean("--run", "dead") == "Removed 1 node and 1 namespace of run dead.\n"

    assert await names(client, NODES) == {"real", "sim-b", "mislabelled"}
    assert await client.list(PODS, pods.namespace) == await client.list(ROLESETS, pods.namespace) == []
    await cluster.remove_nodes(["sim-b", "mislabelled"])


async def test_rate_limits_are_read_from_the_control_planes_pods(cluster):
    labels = {"tier": "control-plane", "component": "kube-scheduler"}
    container = CONTAINERS[0] | {"command": ["kube-scheduler", "--kube-api-qps=70", "--v=2"]}
    metadata = {"namespace": "kube-system", "name": "kube-scheduler-x", "labels": labels}
    await cluster.client.create(PODS, {"metadata": metadata, "spec": {"containers": [container]}})
    assert await limits_of(cluster.client) == {
        "kube-scheduler": {"kube-api-qps": "70", "kube-api-burst": "default"}
    }
    await cluster.client.delete(PODS, "kube-system", "kube-scheduler-x", grace=0)


@pytest.mark.parametrize(
    ("choice", "said"),
    [
        (Choice(kubeconfig="theirs"), "add --allow-existing"),
        (Choice(kubeconfig="", allow_existing=True), "--kubeconfig is empty"),
        (Choice("kind", kubeconfig="theirs", allow_existing=True), "a kubeconfig of its own"),
        (Choice(context="prod"), "--context needs --kubeconfig"),
        (Choice(real_nodes=True), "the sandbox has no real nodes"),
        (Choice("kind", kind_name="../x"), "cannot name a kind cluster"),
        (Choice("kind", kind_name="never-made"), "stormray-load kind create --name never-made"),
    ],
)
def test_a_bad_choice_is_refused_before_any_request(choice, said):
    with pytest.raises(StormrayError, match=said):
        open_target(choice)


async def test_the_failure_of_background_work_ends_the_block_as_itself():
    async def fail():
        raise StormrayError("etcd died")

    with pytest.raises(StormrayError, match="etcd died"):
        async with alongside(fail()):
            await asyncio.Event().wait()


async def test_cancelled_requests_end_before_the_cancellation_does():
    started, ended, answer = [], [], asyncio.Event()

    async def request(item):
        started.append(item)
        await answer.wait()
        ended.append(item)

    task = asyncio.create_task(for_each(range(100), request))
    await eventually(lambda: started)
    task.cancel()
    asyncio.get_running_loop().call_soon(answer.set)
    with pytest.raises(asyncio.CancelledError):
        await task
    assert started == ended == list(range(WIDTH))
