"""Asking a live cluster what admission would add to the pods, as the controller does."""

from collections.abc import Iterable

from reconciler.api.errors import one_line
from reconciler.api.jsontypes import without
from reconciler.api.views import Document, as_json
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.resources import PODS
from reconciler.plan.admitted import admission_of
from reconciler.plan.roleset.snapshot import spec_if_valid
from reconciler.render.replicas import sample_pod
from stormray.inventory.snapshot import ClusterSnapshot


async def read_admissions(client: Client, cluster: ClusterSnapshot, rolesets: Iterable[Document]) -> None:
    """Adds to `cluster` the answer to one dry-run create for each template, or a note that there is none."""
    asked = set[tuple[str, str]]()
    for roleset in rolesets:
        spec, namespace = spec_if_valid(roleset.spec), roleset.namespace
        for role in spec.roles.values() if spec else ():
            if spec is None or not role.budget.desired or (namespace, role.hash) in asked:
                continue
            asked.add((namespace, role.hash))
            pod = sample_pod(roleset, spec, role)
            # Its owner may not exist, and naming one can take rights of its own.
            pod = pod | {"metadata": without(pod["metadata"], "ownerReferences")}
            try:
                stored = as_json(await client.raw.create(PODS, pod, dry_run=True))
            except ApiError as error:
                note = f"what admission adds to pods in {namespace} is not taken into account: {_why(error)}"
                cluster.notes += [note] * (note not in cluster.notes)
            else:
                cluster.admissions.setdefault(namespace, {})[role.hash] = admission_of(pod, stored)


def _why(error: ApiError) -> str:
    if error.code == 403 and "cannot create resource" in error.message:
        return "you may not create pods there, even as a dry run"
    return f"a dry run was refused: {one_line(error)}"
