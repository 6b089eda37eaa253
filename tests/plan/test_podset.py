"""Keeping a PodSet whole."""

import pytest
from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.models.specs import PodSetSpec
from reconciler.api.models.statuses import PodSetStatus
from reconciler.plan.podset import count_members, plan_members
from tests.api.builders import role, template
from tests.plan.builders import members, podset

P0, P1, P2, P3 = members(podset(role(podGroupSize=4), "s"))
RESTARTED = replace(P0, containers=(replace(P0.containers[0], restarts=1),))
EVICTED = replace(P1, phase="Failed", ready=False)
GOING = replace(P1, terminating=True, ready=False)
UNLABELLED = replace(P3, name="odd", labels={keys.MEMBER_INDEX: "x"})
WAS_READY = PodSetStatus(total_pods=3, ready_pods=3, phase="Ready")
WAS_STARTING = PodSetStatus(total_pods=3, ready_pods=0, phase="Pending")
WAS_EMPTY = PodSetStatus(total_pods=0, ready_pods=0, phase="Pending")
UNHEALTHY, ALL = "DeletingUnhealthyPods", "RecreatingAllPods"

# The policy, the pods of a set of three and its stored status; then the deletions and creations.
CASES = {
    "new": ("ReplaceUnhealthy", [], WAS_EMPTY, {}, [0, 1, 2]),
    "fills-the-gap": ("ReplaceUnhealthy", [P0, P2], WAS_READY, {}, [1]),
    "restarted-go-first": ("ReplaceUnhealthy", [RESTARTED, P2], WAS_READY, {UNHEALTHY: "s-0"}, []),
    "waits-for-terminating": ("ReplaceUnhealthy", [P0, GOING], WAS_READY, {}, []),
    "evicted-frees-its-name": ("ReplaceUnhealthy", [P0, EVICTED, P2], WAS_READY, {UNHEALTHY: "s-1"}, []),
    "a-full-set-may-restart": ("Recreate", [RESTARTED, replace(P1, ready=False), P2], WAS_READY, {}, []),
    "too-many": ("Recreate", [P0, P1, P2, UNLABELLED, P3], WAS_READY, {"ScalingDown": "odd s-3"}, []),
    "recreate-on-loss": ("Recreate", [P0, P2], WAS_READY, {ALL: "s-0 s-2"}, []),
    "recreate-on-loss-while-starting": ("Recreate", [P0, P2], WAS_STARTING, {ALL: "s-0 s-2"}, []),
    "recreate-on-eviction": (
        "Recreate",
        [P0, EVICTED, P2],
        WAS_READY,
        {UNHEALTHY: "s-1", ALL: "s-0 s-2"},
        [],
    ),
    "recreate-waits-for-all-to-go": ("Recreate", [GOING], WAS_EMPTY, {}, []),
    "recreate-waits-for-its-status": ("Recreate", [], WAS_READY, {}, []),
    "a-half-made-set-is-completed": ("Recreate", [P0], WAS_EMPTY, {}, [1, 2]),
}


@pytest.mark.parametrize(("policy", "pods", "status", "delete", "create"), CASES.values(), ids=CASES)
def test_steps(policy, pods, status, delete, create):
    spec = PodSetSpec(pod_group_size=3, template=template("engine:edited"), recovery_policy=policy)
    steps = plan_members(spec, pods, status)
    assert {why: " ".join(pod.name for pod in going) for why, going in steps.delete.items()} == delete
    assert steps.create == tuple(create)


@pytest.mark.parametrize(
    ("pods", "want"),
    [
        pytest.param([], (0, 0, "Pending"), id="empty"),
        pytest.param([P0, P1, P2], (3, 3, "Ready"), id="whole"),
        pytest.param([P0, GOING, P2], (3, 2, "Running"), id="terminating-is-never-ready"),
        pytest.param([P0, EVICTED, P2], (2, 2, "Running"), id="evicted"),
        pytest.param([P0, P1, P3], (3, 2, "Running"), id="an-extra-fills-no-gap"),
    ],
)
def test_status(pods, want):
    status = count_members(3, pods)
    assert (status.total_pods, status.ready_pods, status.phase) == want
