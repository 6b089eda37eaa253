"""What a RoleSet asks of placement."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import zip_longest
from random import Random

from msgspec import json, msgpack

from reconciler.api import keys
from reconciler.api.errors import InvalidSpec
from reconciler.api.jsontypes import Json
from reconciler.api.models.parse import podset_status
from reconciler.api.pins import Pin, PinMode, PlacementDefaults
from reconciler.api.placement import (
    Colocation,
    Decision,
    GroupRequest,
    Nesting,
    PendingPod,
    RoleDemand,
    Spread,
)
from reconciler.api.pods.shape import Shape, shape_of
from reconciler.api.views import Document, index_in
from reconciler.plan.podset import plan_members
from reconciler.plan.roleset.new_replicas import Missing, NewReplica, NewReplicas
from reconciler.plan.roleset.node_loss import MOVING
from reconciler.plan.roleset.plan import Snapshot, plan_group
from reconciler.plan.roleset.status_summary import summary_of
from reconciler.render.affinity import without_term
from reconciler.render.metadata import service_of
from reconciler.render.replicas import sample_pod, term_for
from reconciler.render.specs import ValidRoleSetSpec, read_podset
from reconciler.render.spread import uses_spread
from reconciler.render.validation.pod_template import check_pod_template


def is_planned(blueprint: ValidRoleSetSpec, defaults: PlacementDefaults) -> bool:
    spec = blueprint.spec
    return (
        spec.topology_policy is not None
        or (spec.when_unplaceable or defaults.when_unplaceable) == "Hold"
        or uses_spread(spec)
        or any(role.nesting or role.starts_after for role in blueprint.roles.values())
    )


def _cohort(roleset: Document) -> str:
    """A group that is about to be replaced must not crowd its successor out of its zone."""
    return (
        MOVING if summary_of(roleset.status).stranding == MOVING else roleset.annotations.get(keys.COHORT, "")
    )


def first_request(
    roleset: Document, blueprint: ValidRoleSetSpec, defaults: PlacementDefaults, seen: Snapshot
) -> GroupRequest:
    """A shard's first request for the RoleSet, but with every pod named, for commands that plan ahead."""
    repairs = []
    for podset in seen.podsets:
        role, spec = podset.labels.get(keys.ROLE_NAME, ""), read_podset(podset.spec)
        missing = plan_members(spec, seen.members[podset.uid], podset_status(podset.status)).create
        if missing and role in blueprint.roles and not podset.terminating:
            check_pod_template(spec.template, f"PodSet {podset.name}: spec.template")
            repairs.append(NewReplica(blueprint.roles[role], podset.name, members=missing, podset=podset))
    openings = NewReplicas(Random(roleset.name)).name(
        roleset, seen, plan_group(blueprint, seen).create, repairs
    )
    return RequestBuilder(roleset, blueprint, defaults).request(roleset, openings)


def _impersonal(spec: Json) -> Json:
    """Without what only tells a pod who it is, so that the groups of a service come out equal."""
    containers = {
        field: [each | {"env": []} for each in spec[field]]
        for field in ("containers", "initContainers")
        if field in spec
    }
    return spec | containers | {"hostname": "", "subdomain": ""}


@lru_cache(maxsize=512)
def _shape_of(spec: bytes) -> Shape:
    shape = shape_of(json.decode(spec))
    msgpack.encode(shape)  # It will share a message with other groups' requests.
    return shape


class RequestBuilder:
    """The requests of one generation of one RoleSet."""

    def __init__(self, roleset: Document, blueprint: ValidRoleSetSpec, defaults: PlacementDefaults) -> None:
        self._blueprint, self._defaults = blueprint, defaults
        self._roles = {}
        for role in blueprint.roles.values():
            sample = sample_pod(roleset, blueprint, role)
            personal = (keys.REPLICA_INDEX, keys.PODSET_NAME, keys.MEMBER_INDEX)
            self._roles[role.name] = RoleDemand(
                role.budget.desired * role.size,
                self._shape(roleset, role.name, sample),
                {key: value for key, value in sample["metadata"]["labels"].items() if key not in personal},
                role.size,
                Nesting(role.nesting.key, role.nesting.mode == "Required") if role.nesting else None,
            )

    def request(self, roleset: Document, missing: Missing, waiting: Iterable[str] = ()) -> GroupRequest:
        spec, policy = self._blueprint.spec, self._blueprint.spec.topology_policy
        started = summary_of(roleset.status).has_been_ready
        return GroupRequest(
            uid=roleset.uid,
            namespace=roleset.namespace,
            name=roleset.name,
            service=service_of(roleset),
            colocation=Colocation(policy.scope, policy.key, policy.mode == "Required") if policy else None,
            pin=self._pin(),
            hold=(spec.when_unplaceable or self._defaults.when_unplaceable) == "Hold",
            roles=self._roles,
            wanted=tuple(self._wanted(roleset, missing.named)),
            service_replicas=index_in(roleset.annotations, keys.SERVICE_REPLICAS) or 1,
            has_been_ready=started,
            spread=tuple(
                Spread(each.key, each.max_skew, each.mode == "Required", tuple(each.domains))
                for each in spec.spread_policy
            ),
            cohort=_cohort(roleset),
            waiting=tuple(waiting),
            succeeds="" if started else roleset.annotations.get(keys.SUCCEEDS, ""),
            unnamed=missing.unnamed,
        )

    def _pin(self) -> PinMode:
        """Kubernetes can express neither spread policies nor nesting, so they outweigh `--pin none`."""
        pin = self._blueprint.spec.pin or self._defaults.pin
        needs_pins = self._blueprint.spec.spread_policy or any(role.nesting for role in self._roles.values())
        return "Domain" if pin == "None" and needs_pins else pin

    def _wanted(self, roleset: Document, named: Sequence[NewReplica]) -> Iterator[PendingPod]:
        """One pod of each role is rendered. The others differ from it only in what names them."""
        samples: dict[tuple[str, str], tuple[str, Shape, dict[str, str]]] = {}
        for replica in named:
            role = replica.role.name
            # An existing PodSet keeps the template that it was made with.
            if (kind := (role, replica.podset.uid if replica.podset else "")) not in samples:
                pod = next(replica.pods(roleset, self._blueprint))
                shape = self._shape(roleset, role, pod) if replica.podset else self._roles[role].shape
                samples[kind] = replica.name, shape, pod["metadata"]["labels"]
            first, shape, labels = samples[kind]
            if replica.index is not None:
                labels = {key: replica.name if value == first else value for key, value in labels.items()}
                labels[keys.REPLICA_INDEX] = str(replica.index)
            index = index_in(labels, keys.REPLICA_INDEX)
            for name, member in zip_longest(replica.pod_names, replica.members):
                own = labels if member is None else labels | {keys.MEMBER_INDEX: str(member)}
                yield PendingPod(name, role, shape, own, replica.name, replica.surge, index)

    def _shape(self, roleset: Document, role: str, pod: Json) -> Shape:
        spec = without_term(pod["spec"], term_for(roleset, self._blueprint, role))
        try:
            return _shape_of(json.encode(_impersonal(spec)))
        except OverflowError:
            path = f"{self._blueprint.roles[role].path}.template"
            raise InvalidSpec(path, "holds a number that is too large", "correct it") from None
        except ValueError as error:
            field, _, problem = str(error).partition(": ")
            path = f"{self._blueprint.roles[role].path}.template.{field}"
            raise InvalidSpec(path, f"is not valid ({problem})", "correct it") from None


def delegated(request: GroupRequest, domains: Mapping[str, Sequence[str]]) -> Decision | None:
    """None if the group must go on waiting. `domains` are those that its status records."""
    own = {key: values[0] for key, values in domains.items() if len(values) == 1}
    binding = [each.key for each in request.spread if each.required]
    outer = request.colocation.key if request.colocation and request.colocation.required else None
    # The members' affinity term for an inner domain would void the group's for the outer one.
    if outer and any(role.nesting and role.nesting.required for role in request.roles.values()):
        binding.append(outer)
    if request.hold or not request.wanted or not own.keys() >= set(binding):
        return None
    labels = tuple((key, own[key]) for key in sorted(own) if key in (outer, *binding))
    pin = Pin("None") if request.pin == "None" else Pin("Delegated", labels=labels)
    pins = {pod.name: pin for pod in request.wanted}
    kept = {key: list(values) for key, values in domains.items()}
    return Decision("Delegated", False, "the placement actor does not answer", pins, kept)
