"""Recognising replicas that lost their labels, or that another controller made."""

import pytest
from msgspec.structs import replace

from reconciler.api import keys
from reconciler.kube.resources import PODS
from reconciler.plan.roleset import adoption
from reconciler.plan.roleset.plan import plan_roleset
from reconciler.render.canonical import role_hash
from tests.api.builders import RACK, role, template, valid_spec
from tests.plan.builders import members, pod, pod_body, podset, snapshot
from tests.plan.kubelet import patched
from tests.render.samples import RICH

POLICY = {"scope": "RoleSet", "key": RACK}


def engine(image="org/engine:v1", args=("serve",), path="/lib", cpu=1, **spec):
    fields = {
        "args": list(args),
        "env": [{"name": "LIBS", "value": path}],
        "resources": {"limits": {"cpu": cpu}},
    }
    return template(image, fields, **spec)


def checked(written, **fields):
    return valid_spec(role(template=written, **fields)).roles["decode"]


def body(written):
    return pod_body(role(template=written, stateful=True), "p", 0, topologyPolicy=POLICY)


@pytest.mark.parametrize(
    ("runs", "claims", "current", "doubts"),
    [
        pytest.param(engine(), None, True, (), id="same"),
        pytest.param(engine(priorityClassName="added"), None, True, (), id="added-by-admission"),
        pytest.param(engine("mirror.example.com/engine:v1"), None, True, ("image",), id="mirrored"),
        pytest.param(engine(args=("wrap", "serve")), None, True, ("invocation",), id="wrapped"),
        pytest.param(engine(path="/agent:/lib"), None, True, ("env.value",), id="path-extended"),
        pytest.param(engine(cpu=2), None, True, ("resources.limits.cpu",), id="in-doubt-it-stays"),
        pytest.param(engine("org/engine:v0"), None, False, (), id="other-image"),
        pytest.param(engine(args=("train",)), None, False, (), id="other-arguments"),
        pytest.param(engine(path="/old"), None, False, (), id="other-variable"),
        pytest.param(engine(cpu=2), engine(), True, (), id="its-revision-vouches-for-it"),
        pytest.param(engine(cpu=2), engine(cpu=2), False, (), id="its-revision-shows-a-change"),
        pytest.param(engine(hostIPC=True), engine(hostIPC=True), False, (), id="a-field-was-removed"),
        pytest.param(engine(), engine("org/engine:v0"), True, (), id="its-label-lags"),
    ],
)
def test_judging_a_pod(runs, claims, current, doubts):
    found = adoption.judge_pod(body(runs), checked(engine()), claims)
    assert (found.hash == role_hash(engine())) == current
    assert found.doubts == tuple(f"spec.containers.{path}" for path in doubts)


@pytest.mark.parametrize(
    ("old", "new", "claims", "updated", "want"),
    [
        pytest.param(engine(cpu=2), engine(), None, None, {"old"}, id="a-sibling-matches"),
        pytest.param(
            engine("mirror/engine:v1", cpu=2), engine("mirror/engine:v1"), None, None, {"old"}, id="mirrored"
        ),
        pytest.param(engine(hostIPC=True), engine(), engine(), None, {"old"}, id="a-revision-vouches"),
        pytest.param(engine(hostIPC=True), engine(), None, 1, {"old"}, id="the-status-counts-one"),
        pytest.param(engine(hostIPC=True), engine(), None, None, set(), id="nothing-tells-them-apart"),
        pytest.param(engine(cpu=2), engine("org/engine:v0"), None, None, set(), id="no-sibling-matches"),
    ],
)
def test_comparing_siblings(old, new, claims, updated, want):
    samples = {"old": adoption.Sample(body(old), None, 3), "new": adoption.Sample(body(new), claims, 1)}
    assert adoption.superseded_hashes(samples, checked(engine()), updated) == want


async def test_a_pod_as_the_server_stores_it_is_current_beyond_doubt(client, namespace):
    sent = body(RICH | {"spec": RICH["spec"] | {"automountServiceAccountToken": True}})
    wanted = checked(RICH | {"spec": RICH["spec"] | {"automountServiceAccountToken": True}})
    sent["metadata"]["namespace"] = namespace
    found = adoption.judge_pod(await client.create(PODS, sent, dry_run=True), wanted, None)
    assert (found.hash, found.doubts) == (wanted.hash, ())


@pytest.mark.parametrize(
    ("runs", "size", "current"),
    [(engine(), 2, True), (engine(), 3, False), (engine(cpu=2), 2, False), (engine(hostIPC=True), 2, False)],
)
def test_judging_a_podset(runs, size, current):
    wanted = checked(engine(), podGroupSize=2)
    assert (adoption.judge_podset({"spec": body(runs)["spec"]}, size, wanted).hash == wanted.hash) == current


def test_an_adopted_pod_keeps_its_label_stays_and_can_later_be_patched():
    written = role(template=engine(), stateful=True, updateStrategy={"type": "InPlaceIfPossible"})
    ours = pod(written, "p", 0)
    theirs = replace(ours, labels=ours.labels | {keys.TEMPLATE_HASH: "theirs"}, annotations={})
    assert (adoption.is_foreign(ours), adoption.is_foreign(theirs)) == (False, True)
    found = adoption.judge_pod(body(engine()), checked(engine()), None)
    adopted = patched(theirs, adoption.takeover_patch(adoption.identity_of(theirs, body(engine())), found))
    assert (adopted.labels, adoption.is_foreign(adopted)) == (theirs.labels, False)
    steps = plan_roleset(valid_spec(written), snapshot(adopted))
    assert steps.delete == steps.create == steps.patch == ()
    assert plan_roleset(valid_spec(written | {"template": engine("org/engine:v2")}), snapshot(adopted)).patch


def test_stripped_labels_come_back_from_the_record_or_the_environment():
    whole = pod(role(template=engine(), stateful=True), "p", 0)
    slot = int(whole.labels[keys.SLOT])
    assert adoption.lost_labels(whole, slot) == {}
    assert adoption.lost_labels(replace(whole, labels={}), slot) == whole.labels
    bare = replace(whole, labels={}, annotations={})
    assert adoption.identity_of(bare, body(engine())) | {keys.SLOT: str(slot)} == whole.labels


def test_a_member_without_a_record_is_known_by_its_podset_and_name():
    owner = podset(role(podGroupSize=2), "s")
    member = members(owner)[1]
    bare = replace(member, labels={}, annotations={})
    assert adoption.lost_member_labels(bare, owner, int(owner.labels[keys.SLOT])) == member.labels
