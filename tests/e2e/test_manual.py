"""The commands of the README and the manual, pasted into a shell. tests/docs/treatments.py says which."""

import copy
import dataclasses
import re
import shlex

import pytest
import yaml

from reconciler.api import keys
from reconciler.kube.resources import CRDS, ROLESETS, STORMSERVICE_CRD, STORMSERVICES
from stormray.sandbox import Sandbox, Topology
from stormray.sandbox.identity import ADMIN
from tests.docs.pages import PAGES, ROOT, Excerpt, Page
from tests.docs.reader import Reader
from tests.docs.shell import commands, statements
from tests.docs.treatments import Run, treatment_of
from tests.support.space import name_of

SERVICE = yaml.safe_load((ROOT / "stormray/demo/service.yaml").read_text())
WORKLOADS = "deployment-controller", "replicaset-controller"


def to_run(page: Page, spare: bool) -> list[Excerpt]:
    return [each for each in statements(page) if treatment_of(each) == Run(spare)]


async def marks_on_crds(client) -> list:
    return [(each["metadata"].get("labels"), each["spec"]) for each in await client.list(CRDS)]


@pytest.mark.long
async def test_commands_beside_a_running_controller(sandbox, client, space, nodes, tmp_path, subtests):
    """Each page starts with `chat` Ready at its second revision. The test's namespace stands for `prod`."""
    own = {node.name for node in await nodes(Topology(racks=3, nodes=3).build())}
    earlier = copy.deepcopy(SERVICE)
    earlier["spec"]["template"]["spec"]["roles"][0]["replicas"] = 2
    await space.run(earlier)
    reader, crds = Reader(sandbox, tmp_path, space.name), await marks_on_crds(client)

    for page in PAGES:
        if not (found := to_run(page, spare=False)):
            continue
        pod, *_ = await space.run(SERVICE)
        group, *_ = await space.list(ROLESETS)
        reader.variables |= {"ROLESET": name_of(group), "POD": name_of(pod), "NODE": pod["spec"]["nodeName"]}
        seen = len(sandbox.requests(ADMIN))
        with subtests.test(page.name):
            await reader.follow(
                dataclasses.replace(each, text=re.sub(r"\bprod\b", space.name, each.text)) for each in found
            )
            outside = [
                each
                for each in sandbox.requests(ADMIN)[seen:]
                if each.is_write and each.namespace != space.name and each.name not in own
                if each.resource != CRDS.plural and not each.resource.endswith("reviews")
            ]
            assert outside == [], "such commands belong on the spare sandbox"
            assert await marks_on_crds(client) == crds, "the page leaves the cluster frozen"
        thaw = {"metadata": {"labels": {keys.FROZEN: None}}}
        await client.patch(CRDS, None, STORMSERVICE_CRD, thaw)
        for each in await space.list(STORMSERVICES):
            await space.patch(thaw, name_of(each))


@pytest.mark.long
async def test_commands_that_install_and_remove(tmp_path, subtests):
    async with Sandbox(Topology().build(), controllers=WORKLOADS) as spare:
        reader = Reader(spare, tmp_path, "default")
        # Upgrading ends by removing what the other pages work on.
        for page in sorted(PAGES, key=lambda each: each.name == "docs/upgrading.md"):
            if found := to_run(page, spare=True):
                with subtests.test(page.name):
                    await reader.follow(found)


async def test_kubectl_knows_the_commands_that_are_not_run(sandbox, tmp_path):
    """It reads all its flags before it prints its help."""
    skipped = [
        dataclasses.replace(each, text=shlex.join([*words[: [*words, "--"].index("--")], "--help"]))
        for page in PAGES
        for each in statements(page)
        for words in commands(each.text)
        if words[0] == "kubectl" and not isinstance(treatment_of(each), Run)
    ]
    reader = Reader(sandbox, tmp_path, "default")
    await reader.follow(skipped)
    with pytest.raises(AssertionError, match=r"(?s)page:7.*unknown flag"):
        await reader.follow([Excerpt("page", 7, "kubectl logs --folow --help")])
