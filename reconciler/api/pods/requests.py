"""What a pod takes from its node, added up the way kube-scheduler does it."""

import math
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import chain

from msgspec.structs import replace

from reconciler.api.encoded import interner
from reconciler.api.pods.quantity import parse_quantity
from reconciler.api.pods.spec import Container, PodSpec, Quantities, Resources

_WORDS = "gpu|tpu|npu|xpu|neuron|gaudi|ascend"
# An extended resource, or the devices of a DRA driver. A `vfio` device is a GPU that is published twice.
_ACCELERATOR = re.compile(
    rf"[^ ]*/[^ ]*({_WORDS}|mig-)[^ ]*|([^ /:]*[.-])?({_WORDS})[.-][^ /:]*(:(?!vfio$)[^ ]*)?", re.I
)

# Sorted by resource name. CPU is in thousandths, everything else in whole units, rounded up.
Amounts = tuple[tuple[str, int], ...]
# Protocol, port and address. An empty address means all of them.
HostPort = tuple[str, int, str]

# 64 PiB. Larger amounts are cut to it, so that sums stay inside 64 bits.
LARGEST = 2**56
# One copy for all the pods that ask for the same.
_shared = interner(4096)


def amounts(quantities: Quantities) -> Amounts:
    return _shared(tuple(sorted(_whole(name, _thousandths(value)) for name, value in quantities.items())))


def summed(*parts: Iterable[tuple[str, int]]) -> Amounts:
    """By resource, the sum of all the parts' amounts, where that is above 0."""
    total: dict[str, int] = {}
    for name, amount in chain(*parts):
        total[name] = total.get(name, 0) + amount
    return tuple(sorted([(name, min(amount, LARGEST)) for name, amount in total.items() if amount > 0]))


def requests_of(spec: PodSpec, running: Mapping[str, Quantities] = {}, infeasible: bool = False) -> Amounts:
    """The pod's effective requests, with one of `pods`. Raises ValueError on a bad quantity.

    `running` holds, by container, what the kubelet still grants during a resize. One that is
    `infeasible` will never be granted, so then only that counts.
    """
    total: dict[str, int] = {}
    for container in spec.containers:
        _add(total, _container(container, running, infeasible))

    # An init container runs alone, but for the sidecars that started before it.
    sidecars: dict[str, int] = {}
    peak: dict[str, int] = {}
    for container in spec.init_containers:
        own = _container(container, running, infeasible)
        if container.restart_policy == "Always":
            _add(total, own)
            _add(sidecars, own)
        else:
            _add(own, sidecars)
            _raise_to(peak, own)
    _raise_to(total, peak)

    if spec.resources:
        _apply_pod_level(total, spec.resources)
    _add(total, _parsed(spec.overhead))
    total["pods"] = 1000
    return _shared(tuple(sorted([_whole(name, value) for name, value in total.items() if value > 0])))


def limits_of(spec: PodSpec) -> Amounts:
    """The pod's effective limits, which only a quota reads."""

    def only_limits(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(replace(each, resources=_as_requests(each.resources)) for each in containers)

    limited = PodSpec(
        only_limits(spec.containers), only_limits(spec.init_containers), _as_requests(spec.resources)
    )
    return tuple(each for each in requests_of(limited) if each[0] != "pods")


def _as_requests(resources: Resources | None) -> Resources | None:
    return resources and Resources(requests=resources.limits)


def host_ports_of(spec: PodSpec) -> tuple[HostPort, ...]:
    """Ports held for the pod's whole life. On the host's network every container port is one."""
    lasting = (*spec.containers, *(each for each in spec.init_containers if each.restart_policy == "Always"))
    return tuple(
        (port.protocol or "TCP", number, "" if port.host_ip == "0.0.0.0" else port.host_ip)
        for container in lasting
        for port in container.ports
        if (number := port.host_port or (port.container_port if spec.host_network else 0)) > 0
    )


def _container(container: Container, running: Mapping[str, Quantities], infeasible: bool) -> dict[str, int]:
    resources = container.resources
    own = _parsed(resources.limits | resources.requests) if resources else {}
    if granted := running.get(container.name):
        if infeasible:
            # Only these two can be resized, and a kubelet may report no others.
            own = {name: value for name, value in own.items() if name not in ("cpu", "memory")}
        _raise_to(own, _parsed(granted))
    return own


def _apply_pod_level(total: dict[str, int], resources: Resources) -> None:
    for name, value in _parsed(resources.limits).items():
        if name.startswith("hugepages-") or (name in ("cpu", "memory") and name not in total):
            total[name] = value
    for name, value in _parsed(resources.requests).items():
        if name.startswith("hugepages-") or name in ("cpu", "memory"):
            total[name] = value


def _parsed(quantities: Quantities) -> dict[str, int]:
    return {name: _thousandths(value) for name, value in quantities.items()}


def _add(total: dict[str, int], more: dict[str, int]) -> None:
    for name, value in more.items():
        total[name] = total.get(name, 0) + value


def _raise_to(total: dict[str, int], floor: dict[str, int]) -> None:
    for name, value in floor.items():
        total[name] = max(total.get(name, 0), value)


def _whole(name: str, thousandths: int) -> tuple[str, int]:
    return name, min(thousandths if name == "cpu" else -(-thousandths // 1000), LARGEST)


@lru_cache(maxsize=4096)
def _thousandths(value: str | float) -> int:
    try:
        return math.ceil(parse_quantity(value) * 1000)
    except ValueError:
        # The API server also takes spellings that no cluster needs, such as "1e300" and "1e-300".
        try:
            number = float(value)
        except ValueError:
            number = math.nan
        if math.isnan(number):
            raise
        return math.ceil(max(0.0, min(number, LARGEST)) * 1000)


@lru_cache(maxsize=1024)
def is_accelerator(resource: str) -> bool:
    return _ACCELERATOR.fullmatch(resource) is not None
