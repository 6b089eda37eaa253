"""What a shard decides by itself when placement has been silent for too long."""

from collections.abc import Mapping, Sequence

from reconciler.api.pins import Pin
from reconciler.placement.messages import Decision, GroupRequest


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
