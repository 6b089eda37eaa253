"""`stormray move`, and what `status` and `explain` show of moves, against the running controller."""

import asyncio
import json
import signal
import sys
from subprocess import PIPE

import pytest

from load_tests.chaos.proxy import FaultProxy, refuse
from reconciler.api import keys
from reconciler.kube.resources import NODES, PODS, ROLESETS, STORMSERVICES
from stormray.sandbox import RACK, Topology
from stormray.sandbox.identity import ADMIN
from tests.cli.forked import stormray
from tests.cli.stage import Stage
from tests.support.dumps import as_yaml
from tests.support.manifests import BY_RACK, role, roleset, service
from tests.support.space import annotation, by_group, condition, label, name_of

pytestmark = pytest.mark.usefixtures("controller")


def small(name="chat", replicas=1, gpus=8, **spec):
    made = service(role(gpus=gpus), name=name, replicas=replicas, topologyPolicy=BY_RACK)
    return made | {"spec": made["spec"] | spec}


def places(pods):
    return {label(pod, keys.ROLESET_NAME): pod["spec"]["nodeName"] for pod in pods}


async def start(space, *arguments):
    where = "-n", space.name, "--kubeconfig", space.sandbox.kubeconfig, "--timeout", "90s"
    command = sys.executable, "-P", "-m", "stormray", *arguments, *where
    return await asyncio.create_subprocess_exec(*command, stdout=PIPE, stderr=PIPE)


async def prints(process, text):
    lines = []
    async for line in process.stdout:
        lines.append(line)
        if text in line.decode():
            return
    raise AssertionError((text, lines, await process.stderr.read()))


async def requests(space):
    return [name_of(each) for each in await space.list(ROLESETS) if annotation(each, keys.MOVE_REQUESTED)]


async def test_a_group_moves_where_the_dry_run_says(space, nodes):
    await nodes(Topology(zones=1, racks=2, nodes=1).build())
    stage = Stage(space.sandbox, space.name)
    ((old, origin),) = places(before := await space.run(small())).items()
    seen, mark = len(space.sandbox.requests(ADMIN)), await space.mark()

    (planned,) = (await stage.json("move", f"roleset/{old}", "--dry-run"))["items"]

    made = [each for each in space.sandbox.requests(ADMIN)[seen:] if each.namespace == space.name]
    assert [each.uri for each in made if each.is_write and "dryRun=All" not in each.uri] == []
    assert (planned["state"], planned["nodes"]) == ("WouldMove", [origin])
    with space.sandbox.kubelet.keep_unready(lambda pod: name_of(pod) != name_of(before[0])):
        late = await stage.run("move", old, "--timeout", "1s")
        assert late.status == 1
        assert "timed out after 1 s" in late.complaint
        assert "1 request still stands" in late.complaint
        await space.says("Moving", "Requested")
        shown = (await stage.run("status", "chat")).stdout
        assert "Ready, moving" in shown
        assert f"it succeeds {old}, which is moving on request" in shown
        (explained,) = (await stage.json("explain", old))["items"]
        successor = explained["groups"][0]["move"]["successor"]
        following = await start(space, "move", old)
        await prints(following, f"moving: waiting for {successor}")
    output, _ = await following.communicate()

    assert following.returncode == 0
    assert f"moved: {successor} in rack {planned['domains'][RACK][0]} replaces it" in output.decode()
    assert places(await space.pods()) == {successor: planned["targets"][0]}
    assert space.extremes(mark, by_group) == (1, 2)


async def test_nodes_are_cleared_of_all_that_can_move(space, nodes):
    named = {each.name for each in await nodes(Topology(1, 1, 2, labels={"pool": "old"}).build())}
    stage = Stage(space.sandbox, space.name)
    await space.run(small(replicas=2, gpus=4))
    await space.run(small("fixed", gpus=1, movable=False))
    await space.run(service(role(gpus=1), name="loose"))
    before = places(await space.run(roleset(role(gpus=1), topologyPolicy=BY_RACK)))
    by_owner = {name.partition("-")[0]: name for name in before}
    refusals = {
        "fixed": "StormService fixed sets movable to false",
        "loose": "placement does not pin it",
        "solo": "no StormService owns it",
    }
    for owner, words in refusals.items():
        assert (
            f"{by_owner[owner]} cannot move: {words}" in (await stage.run("move", by_owner[owner])).complaint
        )
    # The named nodes have room for every successor, and no others exist.
    flags = [flag for name in named for flag in ("--node", name)]
    full = await stage.run("move", *flags, "--dry-run")
    assert (full.status, full.stdout.count("would wait: a successor")) == (1, 2)
    await nodes(Topology(1, 1, 2, prefix="new-").build())

    env = {"KUBECONFIG": space.sandbox.kubeconfig}
    outcome = await stormray("move", "--selector", "pool=old", "--timeout", "90s", "-o", "json", env=env)

    items = json.loads(outcome.stdout)["items"]
    assert [(each["service"], each["state"]) for each in items] == [
        ("", "Staying"),
        ("chat", "Moved"),
        ("chat", "Moved"),
        ("fixed", "Staying"),
        ("loose", "Staying"),
    ]
    assert outcome.complaint == "stormray: 3 staying, 2 moved; no request stands"
    left = {name for name, node in places(await space.pods()).items() if node in named}
    assert left == {by_owner[owner] for owner in refusals}

    loose = by_owner["loose"]
    for name in named:
        await space.client.patch(NODES, None, name, {"spec": {"unschedulable": True}})
    assert "or wherever kube-scheduler chooses" in (await stage.run("move", loose, "--dry-run")).stdout
    (moved,) = (await stage.json("move", loose, "--timeout", "90s"))["items"]
    assert places(await space.pods())[moved["successor"]] not in named
    assert f"it has moved, and is now {moved['successor']}" in (await stage.run("move", loose)).complaint


async def test_a_request_outlasts_ctrl_c_until_it_is_cancelled_or_given_up(space, nodes):
    (only,) = await nodes(Topology(1, 1, 1).build())
    stage = Stage(space.sandbox, space.name)
    (name,) = places(before := await space.run(small(progressDeadlineSeconds=2)))
    mistakes = {
        ("chat",): f"chat is a StormService; name one of its RoleSets: {name}",
        (name[:-1],): f"similar: {name}",
        ("--node", f"{only.name}x"): f"no node named {only.name}x; similar: {only.name}",
        ("-l", "pool=none"): "no node matches",
        ("-l", "pool in ("): "is not a label selector",
        ("-l", ""): "would match every node",
        (name, "--node", only.name): "exactly one of",
    }
    for arguments, words in mistakes.items():
        assert words in (await stage.run("move", *arguments)).complaint

    waiting = await start(space, "move", name)
    await prints(waiting, "requested: it waits, because a successor")
    waiting.send_signal(signal.SIGINT)
    _, complaint = await waiting.communicate()

    assert waiting.returncode == 130
    assert "interrupted; 1 requested; 1 request still stands" in complaint.decode()
    assert await requests(space) == [name]
    shown = (await stage.run("status")).stdout
    assert "Ready, move requested" in shown
    assert f"{name} is to move on request, but a successor" in shown
    assert (await stage.json("move", name, "--cancel"))["items"][0]["state"] == "Cancelled"
    assert await requests(space) == []

    await space.until(STORMSERVICES, lambda found: not condition(found[0], "Moving"))
    await nodes(Topology(1, 1, 1, prefix="new-").build())
    with space.sandbox.kubelet.keep_unready(lambda pod: name_of(pod) != name_of(before[0])):
        assert (await stage.json("move", name, "--no-wait"))["items"][0]["requested"]
        failed = await stage.run("move", name, "--timeout", "90s")
    assert "given up: its successor is not Ready after 2 s" in failed.stdout
    assert failed.complaint == "stormray: 1 given up; no request stands"


async def test_the_remedy_that_explain_gives_comes_true(space, nodes, tmp_path):
    first, second, third, fourth = Topology(zones=1).build()
    await nodes([first, third])
    stage = Stage(space.sandbox, space.name)
    before = await space.run(small("small", 2))
    await nodes([second, fourth])
    await space.apply(large := service(role(replicas=2, gpus=8), topologyPolicy=BY_RACK))
    await space.until(PODS, lambda pods: len(pods) == 4)

    (waiting,) = (await stage.json("explain", "chat"))["items"][0]["groups"]

    remedy = waiting["remedy"]
    assert (waiting["placed"], remedy["needs"]["movable"]) == ("Delegated", [f"{space.name}/small"])
    (moved,) = (each["roleset"].partition("/")[2] for each in remedy["moves"])
    async with FaultProxy(space.sandbox) as proxy:
        proxy.inject(refuse(403), resource="stormservices", times=None)
        (tmp_path / "new.yaml").write_text(as_yaml(large | {"metadata": {"name": "new"}}))
        blind = await stage.run("plan", "-f", tmp_path / "new.yaml", kubeconfig=proxy.kubeconfig)
    assert (blind.status, "no move or preemption" in blind.stdout) == (1, True)
    assert "are not known (you may not list stormservices in all namespaces)" in blind.stderr
    with space.sandbox.kubelet.keep_unready(lambda pod: name_of(pod) not in map(name_of, before)):
        await space.patch({"spec": {"movable": True}}, "small")
        await space.says("Moving", f"moving {moved} ", "small")
        shown = (await stage.run("status")).stdout
        assert f"rack {remedy['domain']} is nominated for it (Moving)" in shown
        assert f"it is moving to make room for RoleSet {space.name}/{waiting['name']}" in shown
        (nominee,) = (await stage.json("explain", "chat"))["items"][0]["groups"]
        assert (nominee["nomination"]["domain"], nominee["remedy"]["moves"]) == (remedy["domain"], [])
    await space.settled()
