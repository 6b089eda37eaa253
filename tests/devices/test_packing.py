"""The packing scenario's fleet with claimed GPUs, in an order of arrival that the test decides."""

import pytest

from load_tests.harness.scenarios.packing import filling_fleet
from reconciler.api import keys
from reconciler.kube.resources import CLAIM_TEMPLATES, PODS, STORMSERVICES
from stormray.sandbox import RACK, Topology
from tests.support.devices import claiming, exactly, template
from tests.support.fixtures import no_crash, no_denial
from tests.support.manifests import BY_RACK, service
from tests.support.space import label

__all__ = ["no_crash", "no_denial"]

pytestmark = pytest.mark.long


async def test_every_group_of_a_nearly_full_cluster_runs_whole_and_no_pod_is_placed_twice(space, nodes):
    """Each group arrives once the one before has pods, so it is placed while their claims are allocated."""
    cluster = await nodes(Topology(1, 16, 4, prefix="full-", dra=True).build())
    fleet, rack_of = filling_fleet(64, 0.98, seed=1), {node.name: node.labels[RACK] for node in cluster}
    assert sum(each.gpus for each in fleet) >= 0.98 * sum(node.dra_gpus for node in cluster)
    for count in (1, 2, 4, 8):
        await space.create(CLAIM_TEMPLATES, template(f"gpus-{count}", exactly(count)))

    for each in fleet:
        roles = [claiming(r.name, r.replicas, f"gpus-{r.gpus}", size=r.group_size) for r in each.shape]
        wanted = service(*roles, name=each.name, topologyPolicy=BY_RACK, whenUnplaceable="Hold")
        await space.create(STORMSERVICES, wanted)
        await space.until(PODS, bool, f"{keys.SERVICE_NAME}={each.name}")
    pods = await space.ready_pods(sum(each.pods for each in fleet))

    racks = {(label(pod, keys.SERVICE_NAME), rack_of[pod["spec"]["nodeName"]]) for pod in pods}
    assert sorted(name for name, _ in racks) == sorted(each.name for each in fleet)
    assert len(space.created) == len(pods)
