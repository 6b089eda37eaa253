"""What a lost node means for a group: which replicas it gives up, and which it overlooks.

A pod on a lost node stays Terminating until someone removes the node, and forcing it out would claim
that its containers have stopped. So it is left there and overlooked, and its replacement gets a new name
and takes over its hostname.
"""

from collections.abc import Collection, Container, Sequence

from reconciler.api.views import PodView, View
from reconciler.plan.roleset.snapshot import Snapshot


def is_abandoned(pod: PodView, lost: Container[str]) -> bool:
    return pod.terminating and pod.node in lost


def is_abandoned_set(podset: View, members: Sequence[PodView], lost: Container[str]) -> bool:
    return podset.terminating and bool(members) and all(is_abandoned(pod, lost) for pod in members)


def without_abandoned(snapshot: Snapshot, lost: Collection[str]) -> Snapshot:
    if not lost:
        return snapshot
    gone: list[View] = [pod for pod in snapshot.pods if is_abandoned(pod, lost)]
    gone += [each for each in snapshot.podsets if is_abandoned_set(each, snapshot.members[each.uid], lost)]
    uids = {view.uid for view in gone}
    return Snapshot(
        [pod for pod in snapshot.pods if pod.uid not in uids],
        [each for each in snapshot.podsets if each.uid not in uids],
        {uid: members for uid, members in snapshot.members.items() if uid not in uids},
        tuple(gone),
        tuple(pod for pod in snapshot.all_pods if pod.uid in uids or pod.owner_uid in uids),
    )


def replicas_on_lost_nodes(snapshot: Snapshot, lost: Collection[str], planned: bool) -> list[View]:
    """The replicas to give up. In a group that is not planned, only once Kubernetes has evicted them."""

    def is_lost(pod: PodView) -> bool:
        return pod.node in lost and not pod.ready and (planned or pod.terminating)

    live = (view for view in snapshot.children if not view.terminating)
    return [view for view in live if any(map(is_lost, snapshot.pods_of(view)))] if lost else []
