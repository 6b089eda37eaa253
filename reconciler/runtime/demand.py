"""What a RoleSet asks of placement."""

from collections.abc import Sequence
from dataclasses import dataclass

from reconciler.api import keys
from reconciler.api.errors import InvalidSpec
from reconciler.api.jsontypes import Json
from reconciler.api.views import Document, index_in
from reconciler.placement.messages import Colocation, GroupRequest, RoleDemand, Wanted
from reconciler.placement.shape import Shape, shape_of
from reconciler.render.affinity import without_term
from reconciler.render.blueprint import Blueprint
from reconciler.render.metadata import service_of
from reconciler.render.replicas import sample_pod, term_for
from reconciler.runtime.config import Config


@dataclass(frozen=True)
class NewReplica:
    """Pods that are placed and created together: one direct pod, or the missing members of a PodSet."""

    role: str
    name: str
    pods: list[Json]
    # The PodSet that must be created first, if it does not exist. Its pods are then only previews.
    podset: Json | None = None
    surge: bool = False


def is_planned(blueprint: Blueprint, config: Config) -> bool:
    spec = blueprint.spec
    return spec.topology_policy is not None or (spec.when_unplaceable or config.when_unplaceable) == "Hold"


class Demand:
    """The requests of one generation of one RoleSet."""

    def __init__(self, roleset: Document, blueprint: Blueprint, config: Config) -> None:
        self.generation = roleset.generation
        self._blueprint, self._config = blueprint, config
        self._roles = {}
        for role in blueprint.roles.values():
            sample = sample_pod(roleset, blueprint, role)
            personal = (keys.REPLICA_INDEX, keys.PODSET_NAME, keys.MEMBER_INDEX)
            labels = {
                key: value for key, value in sample["metadata"]["labels"].items() if key not in personal
            }
            shape = self._shape(roleset, role.name, sample)
            self._roles[role.name] = RoleDemand(role.budget.desired * role.size, shape, labels)

    def request(self, roleset: Document, wanted: Sequence[NewReplica], has_been_ready: bool) -> GroupRequest:
        spec, policy = self._blueprint.spec, self._blueprint.spec.topology_policy
        pods = (
            Wanted(
                pod["metadata"]["name"],
                replica.role,
                self._roles[replica.role].shape
                if pod["metadata"]["labels"].get(keys.TEMPLATE_HASH)
                == self._blueprint.roles[replica.role].hash
                else self._shape(roleset, replica.role, pod),
                pod["metadata"]["labels"],
                replica.name,
                replica.surge,
            )
            for replica in wanted
            for pod in replica.pods
        )
        return GroupRequest(
            uid=roleset.uid,
            namespace=roleset.namespace,
            name=roleset.name,
            service=service_of(roleset),
            colocation=Colocation(policy.scope, policy.key, policy.mode == "Required") if policy else None,
            pin=spec.pin or self._config.pin,
            hold=(spec.when_unplaceable or self._config.when_unplaceable) == "Hold",
            roles=self._roles,
            wanted=tuple(pods),
            service_replicas=index_in(roleset.annotations, keys.SERVICE_REPLICAS) or 1,
            has_been_ready=has_been_ready,
        )

    def _shape(self, roleset: Document, role: str, pod: Json) -> Shape:
        spec = without_term(pod["spec"], term_for(roleset, self._blueprint, role))
        try:
            return shape_of(spec)
        except ValueError as error:
            field, _, problem = str(error).partition(": ")
            path = f"{self._blueprint.roles[role].path}.template.{field}"
            raise InvalidSpec(path, f"is not valid ({problem})", "correct it") from None
