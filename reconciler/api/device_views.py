"""Slim views of Dynamic Resource Allocation's objects: slices, classes, claims and claim templates."""

from collections.abc import Iterator
from sys import intern
from typing import Literal, NamedTuple

from msgspec import Raw, Struct, field
from msgspec.json import Decoder

from reconciler.api.cluster_views import ClusterView, ObjectMeta
from reconciler.api.encoded import interner
from reconciler.api.pods.quantity import parse_quantity
from reconciler.api.pods.spec import Present, Wire

# The most devices that one claim can be allocated.
CLAIM_DEVICES = 32
PARTITIONABLE = "partitionable devices"

# A driver, a pool and a device's name.
DeviceId = tuple[str, str, str]


class Attribute(NamedTuple):
    """One of a device's attributes or, if it is a `quantity`, one of its capacities."""

    domain: str
    name: str
    type: Literal["bool", "int", "string", "version", "quantity"]
    value: str | int


class Device(Struct, frozen=True, gc=False):
    """One device of a slice."""

    name: str
    attributes: tuple[Attribute, ...]
    # Why counting it is not enough to know that it is free. It completes "the pod has a claim for ...".
    unmodelled: str = ""
    tainted: bool = False


class ResourceSlice(ClusterView, frozen=True):
    """Some of the devices of one generation of a driver's pool."""

    driver: str
    pool: str
    generation: int
    # Empty unless its devices are one node's.
    node: str
    devices: tuple[Device, ...]


class DeviceClass(ClusterView, frozen=True):
    """A DeviceClass: its CEL selectors, and the extended resource that its devices serve, if any."""

    selectors: tuple[str, ...]
    extended_resource: str = ""
    created: str = ""


class Selector(NamedTuple):
    """A class, and the CEL selectors that a request adds to those of the class."""

    device_class: str
    expressions: tuple[str, ...] = ()


# The devices that any of these match. Only a prioritised list has several.
Selection = tuple[Selector, ...]


class DeviceRequest(NamedTuple):
    """A request for devices."""

    selection: Selection
    # None asks for all that match on a node.
    amount: int | None


class ClaimTemplate(ClusterView, frozen=True):
    """A ResourceClaimTemplate."""

    # The least that every allocation takes from others.
    requests: tuple[DeviceRequest, ...]
    # What else it asks for. Each entry completes "the pod has ...".
    unmodelled: tuple[str, ...] = ()
    # By class, the devices that a quota charges for each of its claims.
    charged: tuple[tuple[str, int], ...] = ()


class ResourceClaim(ClusterView, frozen=True):
    """A ResourceClaim, and the devices that it keeps from others."""

    # Empty until it is allocated.
    devices: tuple[DeviceId, ...]
    # The name and UID of the one pod with whose end it is deallocated. Empty if there is no such pod.
    pod: str = ""
    pod_uid: str = ""


DEVICE_VIEWS = (ResourceSlice, DeviceClass, ClaimTemplate, ResourceClaim)


class _Value(Wire):
    flag: bool | None = field(default=None, name="bool")
    number: int | None = field(default=None, name="int")
    string: str | None = None
    version: str | None = None


class _Capacity(Wire):
    value: str | int | float


class _Taint(Wire):
    effect: str = ""


class _Device(Wire):
    name: str
    attributes: dict[str, _Value] = field(default_factory=dict)
    capacity: dict[str, _Capacity] = field(default_factory=dict)
    consumes_counters: tuple[Present, ...] = ()
    allow_multiple_allocations: bool = False
    taints: tuple[_Taint, ...] = ()


class _Pool(Wire):
    name: str
    generation: int = 0


class _SliceSpec(Wire):
    driver: str
    pool: _Pool
    node_name: str = ""
    devices: tuple[_Device, ...] = ()


class _Slice(Wire):
    metadata: ObjectMeta
    spec: _SliceSpec


class _Expression(Wire):
    expression: str


class _Selector(Wire):
    cel: _Expression


class _ClassSpec(Wire):
    selectors: tuple[_Selector, ...] = ()
    extended_resource_name: str = ""


class _ClassMeta(ObjectMeta):
    creation_timestamp: str = ""


class _Class(Wire):
    metadata: _ClassMeta
    spec: _ClassSpec = field(default_factory=_ClassSpec)


class _Exactly(Wire):
    device_class_name: str
    selectors: tuple[_Selector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[Present, ...] = ()
    capacity: Present | None = None

    @property
    def most(self) -> int:
        return self.count if self.allocation_mode == "ExactCount" else CLAIM_DEVICES

    def unmodelled(self) -> str:
        if self.allocation_mode not in ("ExactCount", "All"):
            return f"a claim with allocationMode {self.allocation_mode}"
        if self.admin_access:
            return "a claim for admin access"
        if self.tolerations:
            return "a claim that tolerates tainted devices"
        return "a claim for part of a device's capacity" if self.capacity else ""


class _Request(Wire):
    exactly: _Exactly | None = None
    first_available: tuple[_Exactly, ...] = ()


class _DeviceClaim(Wire):
    requests: tuple[_Request, ...] = ()
    constraints: tuple[Present, ...] = ()


class _ClaimSpec(Wire):
    devices: _DeviceClaim = field(default_factory=_DeviceClaim)


class _TemplateSpec(Wire):
    spec: _ClaimSpec


class _Template(Wire):
    metadata: ObjectMeta
    spec: _TemplateSpec


class _Result(Wire):
    driver: str
    pool: str
    device: str
    admin_access: bool = False


class _Results(Wire):
    results: tuple[_Result, ...] = ()


class _Allocation(Wire):
    devices: _Results = field(default_factory=_Results)


class _Reference(Wire):
    """An owner, which has a `kind`, or a consumer, which has a `resource`."""

    name: str = ""
    uid: str = ""
    kind: str = ""
    resource: str = ""


class _ClaimStatus(Wire):
    allocation: _Allocation = field(default_factory=_Allocation)
    reserved_for: tuple[_Reference, ...] = ()


class _ClaimMeta(ObjectMeta):
    owner_references: tuple[_Reference, ...] = ()


class _Claim(Wire):
    metadata: _ClaimMeta
    status: _ClaimStatus = field(default_factory=_ClaimStatus)


_SLICE, _CLASS, _TEMPLATE, _CLAIM = Decoder(_Slice), Decoder(_Class), Decoder(_Template), Decoder(_Claim)
_shared = interner(4096)


def decode_slice(raw: bytes | Raw) -> ResourceSlice:
    found = _SLICE.decode(raw)
    spec = found.spec
    devices = tuple(
        Device(
            intern(each.name),
            tuple(sorted(map(_shared, _attributes(each, spec.driver)))),
            _why_uncounted(each, spec),
            any(taint.effect in ("NoSchedule", "NoExecute") for taint in each.taints),
        )
        for each in spec.devices
    )
    driver, pool, node = intern(spec.driver), intern(spec.pool.name), intern(spec.node_name)
    return ResourceSlice(*found.metadata.identity(), driver, pool, spec.pool.generation, node, devices)


def _attributes(device: _Device, driver: str) -> Iterator[Attribute]:
    """A name without a domain is in the driver's."""

    def qualified(key: str) -> tuple[str, str]:
        domain, _, name = key.rpartition("/")
        return intern(domain or driver), intern(name)

    for key, value in device.attributes.items():
        if value.string is not None:
            yield Attribute(*qualified(key), "string", value.string)
        elif value.version is not None:
            yield Attribute(*qualified(key), "version", value.version)
        elif value.number is not None:
            yield Attribute(*qualified(key), "int", value.number)
        elif value.flag is not None:
            yield Attribute(*qualified(key), "bool", value.flag)
    for key, capacity in device.capacity.items():
        yield Attribute(*qualified(key), "quantity", str(parse_quantity(capacity.value)))


def _why_uncounted(device: _Device, spec: _SliceSpec) -> str:
    if not spec.node_name:
        return "devices that are not one node's own"
    if device.consumes_counters:
        return PARTITIONABLE
    return "devices that can be allocated several times" if device.allow_multiple_allocations else ""


def decode_device_class(raw: bytes | Raw) -> DeviceClass:
    found = _CLASS.decode(raw)
    meta, spec = found.metadata, found.spec
    selectors = _expressions(spec.selectors)
    return DeviceClass(*meta.identity(), selectors, spec.extended_resource_name, meta.creation_timestamp)


def _expressions(selectors: tuple[_Selector, ...]) -> tuple[str, ...]:
    return tuple(intern(each.cel.expression) for each in selectors)


def decode_claim_template(raw: bytes | Raw) -> ClaimTemplate:
    found = _TEMPLATE.decode(raw)
    claim = found.spec.spec.devices
    requests, charged = list[DeviceRequest](), list[tuple[str, int]]()
    unmodelled = ["constraints between devices"] if claim.constraints else []
    for request in claim.requests:
        # A quota is charged for the largest alternative of each class.
        alternatives = (request.exactly,) if request.exactly else request.first_available
        by_size = sorted(alternatives, key=lambda each: each.most)
        charged += {each.device_class_name: each.most for each in by_size}.items()
        reasons = [why for each in alternatives if (why := each.unmodelled())]
        if request.exactly is None:
            unmodelled.append("a prioritised list of devices" if alternatives else "an unknown kind of claim")
        unmodelled += reasons
        if alternatives and not reasons:
            selection = tuple(Selector(e.device_class_name, _expressions(e.selectors)) for e in alternatives)
            fewest = min(1 if each.allocation_mode == "All" else max(each.count, 1) for each in alternatives)
            takes_all = request.exactly is not None and request.exactly.allocation_mode == "All"
            requests.append(DeviceRequest(selection, None if takes_all else fewest))
    said = tuple(dict.fromkeys(unmodelled))
    return ClaimTemplate(*found.metadata.identity(), _shared(tuple(requests)), said, tuple(charged))


def decode_resource_claim(raw: bytes | Raw) -> ResourceClaim:
    found = _CLAIM.decode(raw)
    results = (each for each in found.status.allocation.devices.results if not each.admin_access)
    devices = tuple((intern(each.driver), intern(each.pool), intern(each.device)) for each in results)
    users = found.status.reserved_for or found.metadata.owner_references
    alone = len(users) == 1 and (users[0].resource == "pods" or users[0].kind == "Pod")
    pod = (users[0].name, users[0].uid) if alone and devices else ("", "")
    return ResourceClaim(*found.metadata.identity(), devices, *pod)
