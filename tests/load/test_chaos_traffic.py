"""The chaos suite's checks of drains, restarts and scaling object to harm, and let lawful cases pass."""

from dataclasses import replace

import pytest

from load_tests.chaos.checks import outcome
from tests.load.test_chaos_checks import CHAT, History, evicted

DRAINED = replace(CHAT, drains=(0, 3, 3))
SCALED = replace(CHAT, scaler="router")
MEMBERS = ("g0-decode-0-0", "g0-decode-0-1")


@pytest.fixture
def rolling():
    """The roles of g0 are outdated."""
    (history := History(DRAINED)).respec("g0", image=2)
    return history


@pytest.mark.parametrize("how", [History.delete, History.vanish, History.patch])
@pytest.mark.parametrize(("seconds", "found"), [(None, ["drain"]), (2.9, ["drain"]), (3, [])])
def test_a_ready_pod_gets_its_whole_drain(rolling, how, seconds, found):
    rolling.now = 100
    if seconds:
        rolling.drain("g0-prefill-0")
        rolling.now += seconds
    how(rolling, "g0-prefill-0")
    assert (rolling.found, rolling.observer.drains.completed) == (found, int(not found))


@pytest.mark.parametrize(("seconds", "found"), [(2, ["drain"]), (3, [])])
def test_a_pod_that_is_ready_again_under_its_drain_has_had_no_requests_since_it_failed(
    rolling, seconds, found
):
    rolling.probe("g0-prefill-0", ready=False)
    rolling.now = seconds
    rolling.drain("g0-prefill-0")
    rolling.probe("g0-prefill-0", ready=True)
    rolling.delete("g0-prefill-0")
    assert rolling.found == found


def test_a_drain_that_was_called_off_starts_over(rolling):
    rolling.drain("g0-prefill-0")
    rolling.drain("g0-prefill-0", on=False)
    rolling.now = 2
    rolling.drain("g0-prefill-0")
    rolling.now = 4
    rolling.delete("g0-prefill-0")
    assert rolling.found == ["drain"]


@pytest.mark.parametrize(("owner", "found"), [("chat", []), ("g0", ["drain"]), ("g0-decode-0", ["drain"])])
def test_only_a_deleted_service_spares_its_pods_their_drain(rolling, owner, found):
    rolling.respec("chat", image=3)
    rolling.delete(owner, MEMBERS[0])
    assert rolling.found == found


def test_every_member_of_a_podset_drains(rolling):
    rolling.drain(MEMBERS[0])
    rolling.now = 3
    rolling.delete("g0-decode-0", *MEMBERS)
    assert rolling.found == ["drain"]


def test_what_needs_no_drain(rolling):
    rolling.delete("g0-router-0")
    rolling.probe("g0-prefill-0", ready=False)
    rolling.delete("g0-prefill-0")
    rolling.lose("a2")
    rolling.delete("g1-prefill-0")
    rolling.put("a1", rolling.bodies["a1"] | {"spec": {"unschedulable": True}})
    evicted(rolling, MEMBERS[0])
    rolling.delete(MEMBERS[1])
    assert rolling.found == []
    rolling.delete("g0-prefill-1")
    assert rolling.found == ["drain"]


@pytest.mark.parametrize(
    ("owner", "first", "second"), [("chat", "g0", "g1"), ("g0", "g0-prefill-0", "g0-prefill-1")]
)
def test_a_draining_replica_counts_against_the_budget(owner, first, second):
    (history := History(DRAINED)).respec(owner, image=2)
    history.drain(first)
    assert history.found == []
    history.drain(second)
    assert history.found == ["budget"]


@pytest.mark.parametrize(("asked", "found"), [(True, []), (False, ["budget"] * 2)])
def test_wanted_pods_drain_only_with_their_roleset(asked, found):
    (history := History(DRAINED)).respec("chat", replicas=1)
    history.drain("g0", on=asked)
    history.drain("g0-prefill-0", *MEMBERS)
    assert history.found == found


@pytest.mark.parametrize(
    ("policy", "taken", "lawful"),
    [
        ("RecreateReplica", MEMBERS[0], True),
        ("RecreateReplica", "g0-router-0", False),
        ("RecreateGroup", "g0-prefill-0", True),
        ("RecreateGroup", "g1-router-0", False),
        ("Ignore", MEMBERS[0], False),
    ],
)
def test_a_restart_excuses_what_its_policy_names(policy, taken, lawful):
    history = History(replace(DRAINED, on_restart=(("decode", policy),)))
    history.probe(MEMBERS[1], ready=True)
    history.probe(MEMBERS[1], ready=True, restarts=1)
    history.delete(taken)
    assert history.found[:1] == ([] if lawful else ["budget"])


def test_the_restart_of_an_update_in_place_excuses_nothing():
    history = History(replace(CHAT, on_restart=(("prefill", "RecreateGroup"),)))
    history.respec("g0", image=2)
    history.patch("g0-prefill-0")
    history.probe("g0-prefill-0", ready=True, restarts=1)
    history.delete(MEMBERS[0])
    assert history.found == ["budget"]


def test_only_what_has_no_fixed_name_is_replaced_while_it_terminates():
    history = History(replace(CHAT, replaced_early=True))
    history.bodies["g0"]["spec"]["roleOptions"]["prefill"] = {"podReplacementPolicy": "TerminationStarted"}
    history.put("g0", history.bodies["g0"])
    history.respec("chat", image=2)
    history.delete("g1")
    history.group("g2", 1, image=2)
    history.put("a1", history.bodies["a1"] | {"spec": {"unschedulable": True}})
    history.delete("g0-router-0", "g0-prefill-0")
    history.pod("early", "g0", "router")
    assert history.found == []
    history.pod("too-early", "g0", "prefill", 0)
    history.pod("surplus", "g0", "router")
    assert history.found == ["ceiling", "ceiling"]


def label(history, name):
    history.bodies[name]["metadata"]["labels"]["stormray.dev/scale-target"] = "true"
    history.put(name, history.bodies[name])


def untidy(history, service=CHAT):
    return [each.check for each in outcome.untidy(history.cluster, {"chat": service})]


@pytest.mark.parametrize(
    ("labelled", "lawful"),
    [(MEMBERS[:1], True), ((), False), (MEMBERS, False), (MEMBERS[1:], False), (["g0-router-0"], False)],
)
def test_one_leading_pod_of_the_target_role_has_the_scale_label(labelled, lawful):
    history = History(replace(CHAT, replicas=1, scale_target="decode"))
    for name in labelled:
        label(history, name)
    assert untidy(history) == ([] if lawful else ["scale-label"])


@pytest.mark.parametrize("name", ["g0", "g0-prefill-0"])
def test_nothing_is_left_draining(name):
    label(history := History(replace(CHAT, replicas=1)), "g0-router-0")
    history.drain(name)
    assert untidy(history) == ["draining"]


@pytest.mark.parametrize(
    ("total", "shares", "asked", "lawful"),
    [
        (5, (3, 2), 5, True),
        (5, (2, 2), 5, False),
        (4, (3, 1), 4, False),
        (4, (2, 2), 5, False),
        (4, (2, 2), None, True),
    ],
)
def test_the_rolesets_share_their_scalers_count(total, shares, asked, lawful):
    history = History(SCALED)
    assert "scaler" in untidy(history, SCALED)
    history.create("RoleScaler", "chat-router", "chat", {"replicas": total})
    history.put("chat-router", history.bodies["chat-router"] | {"status": {"replicas": total}})
    for name, share in zip(("g0", "g1"), shares, strict=True):
        history.respec(name, roles=(share, 2, 1))
    assert ("scaler" not in untidy(history, replace(SCALED, scaled_to=asked))) is lawful


def test_a_scalers_count_makes_no_revision_and_must_be_met():
    history = History(SCALED)
    history.respec("chat", partition=2)
    history.respec("g0", roles=(3, 2, 1))
    assert history.found == []
    (problem,) = history.unconverged(scaler="router", partition=2, late_partition=True)
    assert "g0 wants 3 of role router" in problem
