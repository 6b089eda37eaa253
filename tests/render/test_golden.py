"""Values that clusters store. If one changes, upgrading the controller restarts or relabels a fleet."""

from reconciler.render import names
from reconciler.render.canonical import imageless_hash, role_hash
from reconciler.render.service import controller_revision
from reconciler.render.slots import slot_of
from tests.api.builders import RACK, SERVICE, role, roleset_spec, service, template
from tests.render.samples import RICH

EVERYTHING = roleset_spec(
    role("prefill", 2, template=RICH, podGroupSize=4, upgradeOrder=1, updateStrategy={"maxSurge": "25%"}),
    role("decode", 3, stateful=True, updateStrategy={"type": "InPlaceIfPossible"}),
    updateStrategy="Interleave",
    topologyPolicy={"scope": "RoleSet", "key": RACK, "mode": "Required"},
    schedulingStrategy={"volcanoSchedulingStrategy": {"minMember": 11, "minResources": {"cpu": "500m"}}},
    roleOptions={"prefill": {"recoveryPolicy": "Recreate"}},
    whenUnplaceable="Hold",
)


def revision_name(group, collisions=0):
    return controller_revision(SERVICE, service(group).template, 1, collisions)["metadata"]["name"]


def test_role_hashes():
    assert role_hash(template()) == "jpjkbt"
    assert role_hash(template(), 4) == "7dg2ss"
    assert role_hash(RICH) == "kwdljv"


def test_imageless_hashes():
    assert imageless_hash(template()) == "j6ftjmlw7r72"
    assert imageless_hash(RICH) == "kztct7vzk7sm"


def test_revision_names():
    assert revision_name(roleset_spec()) == "chat-qdkvq2"
    assert revision_name(roleset_spec(), collisions=1) == "chat-q4d4qs"
    assert revision_name(EVERYTHING) == "chat-jmlh5p"


def test_slots():
    assert slot_of("prod", "chat") == 58
    assert slot_of("prod", "chat-roleset-bcdfg") == 29
    assert slot_of("default", "chat") == 25


def test_shortened_names():
    assert names.replica_name("r" * 50, "decode", "bcdfgh", 0, 4)[-25:] == "rrrrrrrrr-nx6qvl-bcdfgh-0"
    assert names.revision_name("s" * 63, "bcdfgh")[-20:] == "ssssss-p76k5c-bcdfgh"
    assert names.role_key("example.com/key", "r" * 63)[-10:] == "rrr-mk8fcj"
