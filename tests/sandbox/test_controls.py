"""Making pods and nodes misbehave, and undoing it."""

import time

import pytest

from reconciler.kube.resources import NODES
from tests.sandbox.pods import conditions, containers, is_ready, waiting_reason


@pytest.mark.parametrize(
    "scope",
    [
        pytest.param("ab", id="name"),
        pytest.param(["ab", "c"], id="names"),
        pytest.param(lambda pod: pod["metadata"]["name"] == "ab", id="predicate"),
    ],
)
async def test_keep_unready_touches_only_its_pods(pods, sandbox, scope):
    await pods.start("ab")
    with sandbox.kubelet.keep_unready(scope):
        pod = await pods.until("ab", lambda pod: not is_ready(pod))
        await pods.start("a")
        assert pod["status"]["phase"] == "Running"
    assert containers(await pods.until("ab", is_ready))["main"]["restartCount"] == 0


async def test_a_rule_for_another_namespace_does_not_apply(pods, sandbox):
    sandbox.kubelet.keep_unready("a", namespace="other")
    await pods.start("a")


async def test_a_faulty_predicate_is_logged_and_stops_no_other_pod(pods, sandbox, caplog):
    sandbox.kubelet.keep_unready(lambda pod: pod["metadata"]["name"] == "a" and pod["missing"])
    await pods.create("a", nodeName="n1")
    await pods.start("b")
    assert "KeyError('missing')" in caplog.text


async def test_keep_terminating(pods, sandbox):
    await pods.start("a")
    with sandbox.kubelet.keep_terminating("a"):
        await pods.delete("a")
        await pods.let_kubelet_catch_up()
        assert await pods.find("a")
    await pods.until_gone("a")


async def test_delay_start_holds_a_pod_pending_and_a_restart_unready(pods, sandbox):
    with sandbox.kubelet.delay_start(600):
        await pods.create("a")
        pod = await pods.until("a", lambda pod: waiting_reason(pod) == "ContainerCreating")
        assert pod["status"]["phase"] == "Pending"
    await pods.until("a", is_ready)

    sandbox.kubelet.delay_start(0.5)
    started = time.monotonic()
    await pods.set_image("a", "engine:2")
    await pods.until("a", lambda pod: containers(pod)["main"]["restartCount"] and is_ready(pod))
    assert time.monotonic() - started >= 0.5


async def test_a_crashing_image_backs_off_until_a_good_one_replaces_it(pods, sandbox):
    sandbox.kubelet.crash_image("engine:bad")
    await pods.create("a", "engine:bad")
    pod = await pods.until("a", lambda pod: waiting_reason(pod) == "CrashLoopBackOff")
    assert (pod["status"]["phase"], is_ready(pod)) == ("Running", False)
    assert containers(pod)["main"]["lastState"]["terminated"]["exitCode"] == 1
    await pods.let_kubelet_catch_up()
    assert await pods.find("a") == pod

    await pods.set_image("a", "engine:2")
    assert containers(await pods.until("a", is_ready))["main"]["restartCount"] == 2


async def test_a_crashing_init_container_keeps_the_pod_pending(pods, sandbox):
    with sandbox.kubelet.crash_image("tool:bad"):
        await pods.create("a", initContainers=[{"name": "fetch", "image": "tool:bad"}])
        pod = await pods.until("a", lambda pod: waiting_reason(pod) == "PodInitializing")
        assert waiting_reason(pod, "fetch", "initContainerStatuses") == "CrashLoopBackOff"
        assert (pod["status"]["phase"], conditions(pod)["Initialized"]["status"]) == ("Pending", "False")
    await pods.until("a", is_ready)


async def test_a_crash_fails_a_pod_that_never_restarts(pods, sandbox):
    sandbox.kubelet.crash_image("engine:bad")
    await pods.create("a", "engine:bad", restartPolicy="Never")
    await pods.until("a", lambda pod: pod["status"]["phase"] == "Failed")


async def test_restart_container(pods, sandbox, namespace):
    await pods.start("a")
    await sandbox.kubelet.restart_container(namespace, "a")
    assert containers(await pods.until("a", is_ready))["main"]["restartCount"] == 1
    with pytest.raises(LookupError, match="no running container named 'typo'"):
        await sandbox.kubelet.restart_container(namespace, "a", "typo")


async def test_a_failed_pod_stays_failed_until_it_is_deleted(pods, sandbox, namespace):
    await pods.start("a")
    await sandbox.kubelet.fail_pod(namespace, "a")
    await pods.let_kubelet_catch_up()
    pod = await pods.find("a")
    assert (pod["status"]["phase"], pod["status"]["reason"], is_ready(pod)) == ("Failed", "Evicted", False)
    await pods.delete("a")
    await pods.until_gone("a")


async def test_a_rejecting_node_fails_new_pods_only(pods, sandbox):
    await pods.start("old")
    with sandbox.kubelet.reject_pods("n1"):
        await pods.create("new")
        pod = await pods.until("new", lambda pod: pod["status"]["phase"] == "Failed")
        assert pod["status"]["reason"] == "UnexpectedAdmissionError"
        assert is_ready(await pods.find("old"))
    await pods.start("later")


async def test_a_silent_node_neither_starts_nor_stops_pods(pods, sandbox):
    await pods.start("old")
    with sandbox.kubelet.silence("n1"):
        await pods.delete("old")
        await pods.create("new", nodeName="n1")
        await pods.let_kubelet_catch_up()
        assert await pods.find("old")
        assert "containerStatuses" not in (await pods.find("new"))["status"]
    await pods.until_gone("old")
    await pods.until("new", is_ready)


async def test_a_lost_node_is_tainted_and_its_pods_are_unready_until_it_recovers(pods, sandbox, client):
    await pods.start("a")

    await sandbox.lose_node("n1")
    await pods.let_kubelet_catch_up()
    node = await client.get(NODES, None, "n1")
    assert conditions(node)["Ready"]["status"] == "Unknown"
    assert {taint["effect"] for taint in node["spec"]["taints"]} == {"NoSchedule", "NoExecute"}
    assert not is_ready(await pods.find("a"))

    await sandbox.recover_node("n1")
    await pods.until("a", is_ready)
    await pods.start("b")
