"""The working tree succeeds each release: it keeps the release's pods, and every name that it offered."""

import asyncio
import json

import pytest

from load_tests.chaos.proxy import FaultProxy
from reconciler.api import keys
from reconciler.kube.resources import (
    DISRUPTION_BUDGETS,
    LEASES,
    NODES,
    OUR_KINDS,
    PODS,
    REVISIONS,
    ROLESETS,
    SERVICES,
)
from stormray.sandbox import Sandbox
from tests.support.shipped import MANIFESTS, kubectl
from tests.support.space import Space, annotation, image_of, is_ready, name_of, tally, uids
from tests.support.waiting import eventually
from tests.upgrade import fleet, names
from tests.upgrade.releases import WORKING_TREE

pytestmark = pytest.mark.long

KINDS = (*OUR_KINDS.values(), PODS, REVISIONS, SERVICES, DISRUPTION_BUDGETS, LEASES, NODES, fleet.POD_GROUPS)
ACTORS = ("placement", "shard-0", "shard-1")
# The arguments of each run of a command that prints JSON. FILE holds a service that does not fit.
REPORTS = {
    "doctor": [""],
    "explain": ["large", "steady"],
    "plan": ["-f FILE"],
    "rebalance": ["skewed --dry-run", "moving"],
    "rollout history": ["canary", "canary --revision 1"],
    "rollout status": ["steady"],
    "status": [""],
    "topology": [""],
}


@pytest.mark.parametrize("kind", ["flags", "fields", "keys", "python", "report"])
def test_no_declared_name_has_gone(release, kind):
    released = names.declared(release)[kind]
    assert released
    assert sorted(released - names.declared(WORKING_TREE)[kind]) == []


def test_every_command_that_prints_json_is_compared(release):
    flags = names.declared(release)["flags"]
    printing = {each.removesuffix(" --output json") for each in flags if each.endswith(" --output json")}
    assert printing == {f"stormray {command}" for command in REPORTS}


async def printed_keys(version, sandbox, file):
    async def run(command, arguments):
        words = [file if each == "FILE" else each for each in f"{command} {arguments}".split()]
        outcome = await version.command(sandbox, *words, "-o", "json")
        assert outcome.stdout, outcome
        return names.json_keys(json.loads(outcome.stdout), f"{command} {arguments}: ")

    # One at a time, or the controller beside them would be starved of its Leases.
    return set().union(*[await run(command, each) for command, runs in REPORTS.items() for each in runs])


def runs(pods):
    """A pod that is deleted or patched changes this."""
    return {
        pod["metadata"]["uid"]: (name_of(pod), image_of(pod), "deletionTimestamp" in pod["metadata"])
        for pod in pods
    }


async def test_the_working_tree_takes_over_a_fleet_and_replaces_no_pod(release, tmp_path):
    (file := tmp_path / "large.json").write_text(json.dumps(fleet.TOO_LARGE))
    async with (
        Sandbox(crds=[*release.crds(), fleet.POD_GROUP_CRD]) as sandbox,
        FaultProxy(sandbox) as proxy,
        Space(sandbox, "default").watched() as space,
    ):
        await fleet.prepare(space, proxy)
        async with release.controller(proxy.access.kubeconfig) as old:
            assert {old.pid, *map(old.actor_pid, ACTORS)} <= release.importers()
            patching, replacing = await fleet.build(space, release)
            await uses_every_key(space, release)
            printed = await printed_keys(release, sandbox, file) | names.log_keys(old.log)
            metrics = names.metric_names((await old.metrics()).text)
            pods, revisions = await space.pods(), await space.list(REVISIONS)
            created = len(space.created)

            crds = await kubectl(
                sandbox, "apply", "--server-side", "--force-conflicts", "-k", MANIFESTS / "crds"
            )
            assert crds.status == 0, crds
            async with WORKING_TREE.controller(sandbox.controller_kubeconfig) as new:
                assert await old.stop() == 0
                await space.settled("half-adopted", ROLESETS)
                await space.barrier()
                assert not {new.pid, *map(new.actor_pid, ACTORS)} & release.importers()

                now_printed = await printed_keys(WORKING_TREE, sandbox, file) | names.log_keys(new.log)
                assert sorted(printed - now_printed) == []
                await reports_every_metric(new, metrics)
                assert (runs(await space.pods()), len(space.created)) == (runs(pods), created)
                assert uids(await space.list(REVISIONS)) >= uids(of_the_fleet(revisions))

                await finishes_the_update_in_place(space, pods, patching)
                assert len(space.created) == created
                await finishes_the_replacements(space, pods, replacing)
                assert "Traceback" not in new.log


def of_the_fleet(items):
    return [each for each in items if not name_of(each).startswith("barrier-")]


async def uses_every_key(space, release):
    async def check():
        found = await asyncio.gather(*map(space.client.list, KINDS))
        stored = {key for items in found for item in items for key in names.stored_keys(item)}
        assert sorted(names.declared(release)["keys"] - stored) == []
        return True

    await eventually(check)


async def reports_every_metric(controller, metrics):
    async def check():
        assert sorted(metrics - names.metric_names((await controller.metrics()).text)) == []
        return metrics

    await eventually(check)


async def finishes_the_update_in_place(space, before, patching):
    patching.undo()
    await space.settled("pool")
    pods = await space.list(PODS, fleet.of("pool"))
    assert uids(pods) <= uids(before)
    restarts = [pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods]
    assert (list(map(image_of, pods)), restarts) == (["engine:2"] * 3, [1] * 3)
    assert all(is_ready(pod) and not annotation(pod, keys.IN_PLACE_TARGET) for pod in pods)


async def finishes_the_replacements(space, before, replacing):
    """Only the pods that a promotion, a rollout and a move are for go."""
    replacing.undo()
    await space.run(fleet.canary("engine:2"))
    await space.until(PODS, lambda pods: list(map(image_of, pods)) == ["engine:2"], fleet.of("rolling"))
    await space.until(PODS, lambda pods: len(pods) == 2, fleet.of("moving"))
    left = uids(await space.pods())
    gone = [pod for pod in before if pod["metadata"]["uid"] not in left]
    # A delegated pod that has no node is created again, to keep it off the nodes that a rollout frees.
    unbound = [pod for pod in gone if "nodeName" not in pod["spec"]]
    assert set(tally(unbound, keys.SERVICE_NAME)) <= {"large"}
    gone = [pod for pod in gone if pod not in unbound]
    assert tally(gone, keys.SERVICE_NAME) == {"canary": 8, "moving": 1, "rolling": 2}
    assert set(map(image_of, gone)) == {"engine:1"}
