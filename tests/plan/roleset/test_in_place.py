"""Updating images in running pods."""

import pytest
from msgspec.structs import replace

from reconciler.api import keys
from reconciler.plan.roleset import in_place
from reconciler.plan.roleset.plan import plan_roleset
from reconciler.plan.roleset.status import role_status
from tests.api.builders import ROLESET, role, template, valid_spec
from tests.plan.builders import pod, podset, snapshot
from tests.plan.kubelet import RETAGGED, Kubelet, mirrored, patched

IN_PLACE = {"type": "InPlaceIfPossible"}


def version(image="engine:v1", helper="helper:v1", replicas=3, **spec):
    containers = [{"name": "engine", "image": image}, {"name": "helper", "image": helper}]
    return role(
        replicas=replicas, updateStrategy=IN_PLACE, template={"spec": {"containers": containers, **spec}}
    )


def checked(written):
    return valid_spec(written).roles["decode"]


def started(view, *targets):
    for target in targets:
        view = patched(view, in_place.start_patch(view, checked(target)))
    return view


def plan(wanted, *views):
    return plan_roleset(valid_spec(wanted), snapshot(*views))


def patching(steps):
    return [view.name for _, view in steps.patch]


V1, V2, V3 = version(), version("engine:v2"), version("engine:v3")
A, B, C = (pod(V1, name) for name in "abc")


@pytest.mark.parametrize(
    ("seen", "want"),
    [
        pytest.param([A, B, C], ["c"], id="newest-first-to-the-floor"),
        pytest.param(
            [replace(A, ready=False), replace(B, ready=False), C], ["b", "a"], id="never-ready-freely"
        ),
        pytest.param([replace(A, ready=False, lost_readiness=True), B, C], ["a"], id="one-that-flaps-first"),
        pytest.param([replace(A, ready=False, lost_readiness=True), B, started(C, V2)], [], id="stalled"),
        pytest.param([A, B, started(C, V2)], [], id="in-progress-is-unavailable"),
        pytest.param([A, B, started(C, V3)], ["c"], id="redirected"),
    ],
)
def test_pace(seen, want):
    steps = plan(V2 | {"updateStrategy": IN_PLACE | {"maxUnavailable": 1, "maxSurge": 1}}, *seen)
    assert (patching(steps), steps.delete, steps.create, steps.fallbacks) == (want, (), (), {})


@pytest.mark.parametrize(
    ("wanted", "seen", "reason"),
    [
        pytest.param(version("engine:v2", hostIPC=True), [A, B, C], "more than", id="another-field"),
        pytest.param(
            version(initContainers=[{"name": "fetch", "image": "fetch:v2"}], replicas=1),
            [pod(version(initContainers=[{"name": "fetch", "image": "fetch:v1"}]), "a")],
            "more than",
            id="init-image",
        ),
        pytest.param(V2, [A, B, pod(version(hostIPC=True), "c")], "more than", id="one-pod-decides-for-all"),
        pytest.param(
            role(updateStrategy=IN_PLACE, template=template("engine", {"imagePullPolicy": "IfNotPresent"})),
            [pod(role(image="engine"), "a")],
            "more than",
            id="no-image-changed",
        ),
        pytest.param(
            V2 | {"updateStrategy": IN_PLACE | {"maxSurge": 1}}, [A, B, C], "is 0", id="none-may-be-down"
        ),
        pytest.param(
            V2 | {"podGroupSize": 2, "replicas": 1},
            [podset(V1 | {"podGroupSize": 2}, "s")],
            "PodSets",
            id="grouped",
        ),
    ],
)
def test_fallback(wanted, seen, reason):
    steps = plan(wanted, *seen)
    assert reason in steps.fallbacks["decode"]
    assert (patching(steps), len(steps.delete) + len(steps.create)) == ([], 1)


def test_a_grouped_role_reports_no_fallback_unless_it_replaces():
    grouped = V1 | {"podGroupSize": 2}
    assert plan(grouped, podset(grouped, "s")).fallbacks == {}


def test_the_patch_names_changed_containers_only_and_leaves_the_labels():
    injected = replace(A, containers=(*A.containers, replace(A.containers[0], name="proxy")))
    patch = in_place.start_patch(injected, checked(V2))
    assert patch["spec"] == {"containers": [{"name": "engine", "image": "engine:v2"}]}
    assert "labels" not in patch["metadata"]
    annotations = patch["metadata"]["annotations"]
    assert annotations[keys.IN_PLACE_TARGET] == checked(V2).hash
    assert (
        annotations[keys.IN_PLACE_STATE]
        == '{"lastContainerStatuses":{"engine":{"imageID":"id-of-engine:v1"}}}'
    )


@pytest.mark.parametrize(
    ("gate", "ready", "engine", "want"),
    [
        (None, False, {"image_id": "new"}, "PodNotReady"),
        (None, True, {}, "ImageIDUnchanged"),
        (None, True, {"image_id": "new"}, None),
        (None, True, {"restarts": 1}, None),
        ("False", False, {"image_id": None}, "ContainerStatusMissing"),
        ("False", False, {"image_id": "new", "ready": False}, "ContainerNotReady"),
        ("False", False, {"image_id": "new"}, None),
    ],
)
def test_obstacle(gate, ready, engine, want):
    view = started(A, V2)
    containers = (replace(view.containers[0], **engine), view.containers[1])
    assert in_place.obstacle(replace(view, gate=gate, ready=ready, containers=containers)) == want


@pytest.mark.parametrize(
    ("acted_on", "missed", "restarts"),
    [
        pytest.param([], [version(RETAGGED)], True, id="new-tag-of-the-same-image"),
        pytest.param([V2], [V1], True, id="reverted-after-the-restart"),
        pytest.param([], [V2, V1], False, id="reverted-before-the-restart"),
        pytest.param([V2], [V3, V2], False, id="redirected-and-back"),
        pytest.param([], [V2, version(helper="helper:v2")], True, id="one-container-reverted"),
    ],
)
@pytest.mark.parametrize("healthy", [True, False])
def test_an_update_completes_when_the_last_images_run(acted_on, missed, restarts, healthy):
    kubelet = Kubelet()
    view = kubelet.sync(A, ready=healthy)
    for target in acted_on:
        view = kubelet.sync(started(view, target), ready=healthy)
    view = started(view, *missed)
    assert (in_place.obstacle(view) is not None) == (restarts or not healthy)
    assert in_place.obstacle(kubelet.sync(view)) is None


def test_a_reverted_template_patches_the_pod_back():
    abandoned = started(C, V2)
    assert patching(plan(V1, A, B, abandoned)) == ["c"]
    assert role_status(checked(V1), snapshot(A, B, abandoned)).updated_replicas == 2


@pytest.mark.parametrize(
    "wanted", [V3, V1, version("engine:v3", hostIPC=True)], ids=["redirect", "undo", "replace"]
)
@pytest.mark.parametrize("others_ready", [True, False])
def test_a_pod_that_serves_after_an_overtaken_update_goes_only_within_the_budget(wanted, others_ready):
    """Its update finished while the controller was away, so its annotations say that it is under way."""
    kubelet = Kubelet()
    serving = kubelet.sync(started(kubelet.sync(C), V2))
    others = [replace(pod(wanted, name), ready=others_ready) for name in "ab"]

    steps = plan(wanted, *others, serving)

    assert [*patching(steps), *(each.name for each in steps.delete)] == ["c"] * others_ready
    assert role_status(checked(wanted), snapshot(*others, serving)).ready_replicas == 1 + 2 * others_ready


def test_completion_leaves_what_a_new_pod_would_have():
    view = started(A, V2)
    assert [each for _, each in plan(V2, view, B, C).patched] == [view]
    done, new = patched(view, in_place.completion_patch(view, ROLESET, checked(V2))), pod(V2, "a")
    assert (done.labels, done.annotations) == (new.labels, new.annotations)


def test_closing_the_gate_also_clears_ready_and_opening_does_not_set_it():
    def conditions(is_open):
        return {c["type"]: c["status"] for c in in_place.gate_patch(is_open, "now")["status"]["conditions"]}

    assert conditions(False) == {keys.IN_PLACE_GATE: "False", "Ready": "False"}
    assert conditions(True) == {keys.IN_PLACE_GATE: "True"}


@pytest.mark.parametrize("on_update", [True, False], ids=["on-every-write", "on-create"])
@pytest.mark.parametrize("recorded", [True, False], ids=["recorded", "made-by-an-earlier-release"])
@pytest.mark.parametrize("targets", [[V2], [V2, V1], [V2, V3]], ids=["update", "undo", "redirect"])
def test_an_update_completes_under_a_webhook_that_rewrites_images(on_update, recorded, targets):
    kubelet, view = Kubelet(), mirrored(A)
    if not recorded:
        view = patched(view, {"metadata": {"annotations": {keys.TEMPLATE_IMAGES: None}}})
    view = kubelet.sync(view)

    for target in targets:
        view = mirrored(started(view, target)) if on_update else started(view, target)
    view = kubelet.sync(view)

    assert in_place.obstacle(view) is None
    engine, helper = view.containers
    assert engine.image.endswith(checked(targets[-1]).images["engine"])
    assert helper.restarts == (not recorded and not on_update)


def test_a_move_to_another_registry_is_a_change():
    moved = started(A, version("engine:v2", "example.com/helper:v1"))
    assert [each.image for each in moved.containers] == ["engine:v2", "example.com/helper:v1"]
