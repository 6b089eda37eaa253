"""Other projects' manifests and CRDs. They are not in this repository.

Tests skip where there is no folder of them, and fail where there is one that lacks what they need.
"""

import os
from pathlib import Path

import pytest
import yaml

from reconciler.kube.resources import OUR_KINDS
from stormray.sandbox import Topology
from tests.support.space import is_ready, name_of

FOLDER = Path(os.environ.get("STORMRAY_TEST_DATA") or Path(__file__).parents[3] / "shared" / "third-party")


def paths(pattern):
    """The folder's files that match, in order. There is at least one."""
    if not FOLDER.is_dir():
        pytest.skip(f"needs {pattern}; name a folder that holds it in STORMRAY_TEST_DATA")
    return sorted(FOLDER.glob(pattern)) or pytest.fail(f"{FOLDER} holds no {pattern}", pytrace=False)


def documents(pattern):
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return [each for path in paths(pattern) for each in yaml.load_all(path.read_bytes(), loader) if each]


def sample_names():
    return sorted(path.name for path in FOLDER.glob("aibrix-samples/*.yaml")) or ["*.yaml"]


async def run_sample(space, nodes, name):
    """Applies one of AIBrix's samples as it is, and checks that all its pods become ready."""
    manifests = [each for each in documents(f"aibrix-samples/{name}") if each["kind"] in OUR_KINDS]
    await nodes(Topology(2, 1, 4, resources={"vke.volcengine.com/rdma": 8}).build())
    expected = 0
    for manifest in manifests:
        spec = manifest["spec"]
        roles = spec["template"]["spec"]["roles"] if "template" in spec else spec["roles"]
        expected += spec.get("replicas", 1) * sum(
            each["replicas"] * each.get("podGroupSize", 1) for each in roles
        )
        await space.apply(manifest)
        await space.settled(name_of(manifest), OUR_KINDS[manifest["kind"]])
    assert sum(map(is_ready, await space.pods())) == len(space.created) == expected > 0
