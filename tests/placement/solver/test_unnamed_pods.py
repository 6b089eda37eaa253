"""Groups that name a few of their pods, and ask for the rest by count."""

from collections import Counter

import pytest
from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.placement import BATCH_PODS, Nesting
from reconciler.placement.groups.group import LARGE
from reconciler.placement.solver import attempt, pod_classes
from reconciler.placement.solver.bin_packing import TentativeAssignment
from tests.placement.builders import RoleSet, group, node, role, within
from tests.placement.world import World


class Counting(World):
    """Its shards name two replicas of each role."""

    def request(self, group):
        request = super().request(group)
        turns, named, unnamed = {}, [], Counter()
        for pod in request.wanted:
            replicas = turns.setdefault(pod.role, {})
            if replicas.setdefault(pod.replica, len(replicas)) < 2:
                named.append(pod)
            else:
                unnamed[pod.role] += 1
        return replace(request, wanted=tuple(named), unnamed=dict(unnamed))


def racks(*sizes):
    return [node(f"r{rack}n{n}", 8, f"r{rack}") for rack, size in enumerate(sizes) for n in range(size)]


@pytest.fixture
def assigned(monkeypatch):
    """Every pod that the engine has tried on a node."""
    calls, assign = [], TentativeAssignment._assign
    monkeypatch.setattr(TentativeAssignment, "_assign", lambda *given: calls.append(assign(*given)))
    return calls


@pytest.mark.parametrize("hold", [True, False])
def test_the_domain_is_chosen_for_all_and_each_pod_is_assigned_twice_at_most(hold, assigned):
    world = Counting(racks(1, 4, 8))

    world.run(group("big", 32, 1, hold=hold))

    assert Counter(host[:2] for host in world.hosts("big")) == {"r1": 32}
    assert len(assigned) <= 64


def test_the_capacity_of_unnamed_pods_is_kept_however_long_they_wait_to_start():
    world = Counting(racks(2))
    world.run(RoleSet("big", {"first": role(1, 0), "w": role(16, 1)}, waiting=("w",)), ready=False)

    world.wait(200, ready=False)

    assert world.ask(group("other", 1, 1)).reason == "Held"


@pytest.mark.parametrize("served", [False, True])
def test_a_group_that_does_not_fit_says_all_that_it_lacks_and_starts_once_it_does(served):
    world = Counting(racks(2))
    big = group("big", 16 if served else 40, 1)
    world.run(big)
    big.roles["w"].replicas = 40

    assert f"needs {24 if served else 40} nvidia.com/gpu" in world.ask(big).message
    assert len(world.pods) == 16 * served

    for added in racks(5):
        world.put_node(added)
    world.run()
    assert len(world.pods) == 40


def members_apart(replicas, gpus):
    term = {
        "topologyKey": keys.HOSTNAME,
        "labelSelector": {"matchLabels": {keys.ROLE_NAME: "w"}},
        "matchLabelKeys": [keys.PODSET_NAME],
    }
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return {"w": role(replicas, gpus, size=2, affinity=apart)}


def test_replicas_that_keep_their_own_members_apart_may_share_nodes():
    assert Counting(racks(2)).ask(RoleSet("big", members_apart(8, 1))).reason == "Planned"


def test_terms_of_their_own_are_kept_for_a_bounded_number_of_unnamed_replicas():
    world = Counting(racks(100))

    assert world.ask(RoleSet("big", members_apart(2500, 0), colocation=None)).reason == "Planned"

    assert len(world.engine.state.cache.pod_index.existing_anti_affinity.by_term) == LARGE + 2


@pytest.mark.parametrize(
    "roles",
    [
        pytest.param({"w": role(5000, 0)}, id="alike"),
        pytest.param({f"w{n}": role(200, 0) for n in range(25)}, id="many-roles"),
        pytest.param(members_apart(2500, 0), id="every-replica-its-own"),
    ],
)
def test_a_group_far_beyond_the_cluster_is_refused_without_packing(assigned, roles):
    assert Counting(racks(4)).ask(RoleSet("big", roles, colocation=None)).reason == "Held"
    assert not assigned


def test_one_tick_solves_a_bounded_number_of_pods():
    world = Counting(racks(1))
    world.ask(*(group(f"g{n}", BATCH_PODS, 0, colocation=None) for n in range(3)))
    for added in racks(400):
        world.put_node(added)

    assert [len(world.engine.tick(now)) for now in (1, 2, 3, 4)] == [1, 1, 1, 0]


@pytest.mark.parametrize(("groups", "reason"), [(12, "Planned"), (1500, "Held")])
def test_a_whole_service_in_one_domain_is_sorted_into_a_bounded_number_of_classes(
    monkeypatch, groups, reason
):
    monkeypatch.setattr(pod_classes, "PODS_IN_ROLESET", 200)
    sizes, sort = [], pod_classes.pod_classes_of
    monkeypatch.setattr(
        attempt, "pod_classes_of", lambda *given: sizes.append(len(found := sort(*given))) or found
    )
    nested = role(50, 0, size=2)
    nested.nesting = Nesting(keys.HOSTNAME, required=True)
    big = RoleSet("big", {"w": nested}, colocation=within(keys.ZONE, "StormService"), service_replicas=groups)

    decision = Counting(racks(20)).ask(big)

    assert (decision.reason, max(sizes)) == (reason, 103)
    assert reason == "Planned" or "needs 150000 cpu" in decision.message
