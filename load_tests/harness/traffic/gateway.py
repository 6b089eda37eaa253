"""Routing to a prefill and a decode pod, by the rules of AIBrix's gateway."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

from load_tests.harness.traffic.pods import ServingPod

T = TypeVar("T")
# From 0 up to 1: which RoleSet, which of its prefill pods, and which of its decode pods.
Draws = tuple[float, float, float]


class SimulatedGateway:
    """The pods that a gateway's watch has shown it, and the choice among them."""

    def __init__(self) -> None:
        # By service, and then by UID.
        self._pods: dict[str, dict[str, ServingPod]] = defaultdict(dict)

    def see(self, old: ServingPod | None, new: ServingPod | None) -> None:
        if old:
            del self._pods[old.service][old.uid]
        if new:
            self._pods[new.service][new.uid] = new

    def route(self, service: str, draws: Draws) -> list[ServingPod]:
        """Every pod that the request will need, or none if no RoleSet can take it."""
        pods = self._pods[service].values()
        offered: dict[str, dict[str, list[str]]] = defaultdict(lambda: {"prefill": [], "decode": []})
        for pod in sorted(pods, key=lambda pod: pod.name):
            if pod.ready and pod.leads and not (pod.draining or pod.terminating):
                offered[pod.roleset].setdefault(pod.role, []).append(pod.replica)
        if not (groups := [roles for roles in offered.values() if roles["prefill"] and roles["decode"]]):
            return []
        group = _pick(groups, draws[0])
        chosen = _pick(group["prefill"], draws[1]), _pick(group["decode"], draws[2])
        return [pod for pod in pods if pod.replica in chosen]


def _pick(choices: Sequence[T], draw: float) -> T:
    return choices[int(draw * len(choices))]
