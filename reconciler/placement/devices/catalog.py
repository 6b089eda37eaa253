"""The cluster's slices, classes and claim templates, and what they make of a pod's claims."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.device_views import (
    CLAIM_DEVICES,
    ClaimTemplate,
    DeviceClass,
    DeviceRequest,
    ResourceSlice,
    Selection,
    Selector,
)
from reconciler.api.pods.requests import Amounts, summed
from reconciler.api.quotas import CLAIM_COUNT, class_quota
from reconciler.placement.devices.inventory import Inventory, Pool
from reconciler.placement.devices.resources import Counted, DeviceResources, Need
from reconciler.placement.devices.selectors import DeviceSelector

# A namespace and a name.
_Key = tuple[str, str]
# Any class can be asked for as an extended resource under this prefix.
_IMPLICIT = "deviceclass.resource.kubernetes.io/"
# Selections that no pod uses any more are dropped only beyond this many, since that sorts every device anew.
_KEPT = 32
_UNSEEN = "resource claims"


class Demand(NamedTuple):
    """What a pod's claims, and those of its extended resources that DRA serves, ask for."""

    counted: Counted
    # The first thing that it names and that does not exist. It completes "role x ...".
    missing: str = ""


class Changes(NamedTuple):
    """What must be counted again after a refresh."""

    everything: bool
    nodes: set[str]
    pools: set[Pool]
    templates: set[_Key]


class DeviceCatalog:
    """What is known of the cluster's devices. Changes take effect with `refresh`, which is due when `stale`.

    It evaluates only the selectors that pods use, so a template that nobody names costs nothing. A demand
    that brings a new selector is provisional, and makes the catalog stale.
    """

    def __init__(self) -> None:
        self.inventory, self.resources = Inventory(), DeviceResources()
        # Whether DRA's objects can be read at all.
        self.visible = self.stale = False
        # The templates of ComputeDomains that the driver has had long enough to make.
        self._overdue: set[_Key] = set()
        self.classes: dict[str, DeviceClass] = {}
        self._templates: dict[_Key, ClaimTemplate] = {}
        # By extended resource, how many nodes have it from a device plugin.
        self._plugins = Counter[str]()
        self._selectors: dict[str, DeviceSelector] = {}
        # Each with whether it takes all devices: those that are counted, and those that demands have used.
        self._known: set[tuple[Selection, bool]] = set()
        self._used: set[tuple[Selection, bool]] = set()
        self._changed: set[_Key] = set()
        self._reselect = self._recount = False
        self._demands: dict[object, Demand] = {}

    @property
    def evaluations(self) -> int:
        """How often the selectors in use have been evaluated."""
        return sum(each.evaluations for each in self._selectors.values())

    def set_visible(self, visible: bool) -> None:
        if visible != self.visible:
            self.visible = visible
            self.stale = self._recount = True

    def put(self, view: ResourceSlice | DeviceClass | ClaimTemplate, present: bool) -> None:
        self.stale = True
        if isinstance(view, ResourceSlice):
            self.inventory.put(view, present)
        elif isinstance(view, DeviceClass):
            before = self.classes.pop(view.name, None)
            self._reselect |= not (present and before and replace(before, version=view.version) == view)
            if present:
                self.classes[view.name] = view
        else:
            self._templates[key := (view.namespace, view.name)] = view
            if not present:
                del self._templates[key]
            self._overdue.discard(key)
            self._changed.add(key)

    def awaits(self, template: _Key) -> bool:
        """Whether it is a ComputeDomain's template that does not exist."""
        return self.visible and template[1].endswith(keys.CHANNEL_SUFFIX) and template not in self._templates

    def set_overdue(self, template: _Key, overdue: bool) -> None:
        """Has a template that it `awaits` count as missing, or as about to be made."""
        if overdue != (template in self._overdue):
            self._overdue ^= {template}
            self._changed.add(template)
            self.stale = True

    def count_plugins(self, allocatable: Amounts, step: int) -> None:
        """Counts a node's own resources in (+1) or out (-1)."""
        for name, amount in allocatable:
            if amount and "/" in name:
                self._plugins[name] += step
                if name in self.resources.extended and (self._plugins[name] > 0) != (
                    name in self.resources.plugins
                ):
                    self.stale = True

    def refresh(self) -> Changes:
        extended, profiles = self._extended(), set(self.inventory.profiles)
        if everything := self._reselect or not self._used <= self._known:
            self._select(extended)
        nodes, pools = self.inventory.refresh()
        plugins = frozenset(name for name in extended if self._plugins[name] > 0)
        everything |= self._recount
        if everything or profiles != set(self.inventory.profiles) or plugins != self.resources.plugins:
            whole = {selection for selection, takes_all in self._known if takes_all}
            before, self.resources = (
                self.resources,
                DeviceResources(self.inventory.profiles, extended, plugins, whole),
            )
            everything |= not self.resources.counts_like(before)
        if everything:
            self._used = set()
        changes = Changes(everything, nodes, pools, self._changed)
        if everything or self._changed:
            self._demands.clear()
        self.stale = self._reselect = self._recount = False
        self._changed = set()
        return changes

    def serves(self, resource: str) -> bool:
        """Whether DRA may serve this extended resource."""
        return resource in self.resources.extended or (self.visible and resource.startswith(_IMPLICIT))

    def demand(self, namespace: str, extended: Amounts, templates: tuple[str, ...]) -> Demand:
        """`extended` are requests that it `serves`, and `templates` are those that the pod's claims name."""
        if not self.visible:
            return Demand(Counted(unmodelled=(_UNSEEN,)))
        if (known := self._demands.get(key := (namespace if templates else "", extended, templates))) is None:
            known = self._demands[key] = self._demand(namespace, extended, templates)
        return known

    def _demand(self, namespace: str, extended: Amounts, templates: tuple[str, ...]) -> Demand:
        needs = [Need(self._serving(name), amount, name) for name, amount in extended]
        unmodelled, missing = list[str](), list[str]()
        for name in templates:
            if (
                template := self._templates.get((namespace, name)) or self._foreseen(namespace, name)
            ) is None:
                missing.append(_missing_template(name))
                continue
            own = [Need(*each) for each in template.requests]
            needs += own
            unmodelled += template.unmodelled + _too_large(own)
        absent = [name for each in needs for name in self._absent(each.selection)]
        missing += (f"claims DeviceClass {name}, which does not exist" for name in absent)
        needs = [each for each in needs if not self._absent(each.selection)]
        used = {(each.selection, each.amount is None) for each in needs}
        self._used |= used
        if used <= self._known:
            counted = self.resources.count(needs)
            counted = counted._replace(unmodelled=tuple(dict.fromkeys([*unmodelled, *counted.unmodelled])))
        else:
            self.stale, counted = True, Counted(unmodelled=(_UNSEEN,))
        return Demand(counted, next(iter(missing), ""))

    def charges(self, namespace: str, extended: Amounts, templates: tuple[str, ...]) -> Amounts:
        """What quotas charge for such a pod's claims. It gets none for what a device plugin may serve."""
        plugins = self.resources.plugins
        devices = [(self._serving(name)[0].device_class, n) for name, n in extended if name not in plugins]
        claims = len(templates) + bool(devices)
        for name in templates:
            template = self._templates.get((namespace, name))
            devices += template.charged if template else ()
        return summed([(CLAIM_COUNT, claims)], [(class_quota(name), amount) for name, amount in devices])

    def _serving(self, extended: str) -> Selection:
        return self.resources.extended.get(extended) or (Selector(extended.removeprefix(_IMPLICIT)),)

    def _absent(self, selection: Selection) -> list[str]:
        return [each.device_class for each in selection if each.device_class not in self.classes]

    def _foreseen(self, namespace: str, name: str) -> ClaimTemplate | None:
        """The template that NVIDIA's driver is expected to make for a ComputeDomain."""
        if not name.endswith(keys.CHANNEL_SUFFIX) or (namespace, name) in self._overdue:
            return None
        if keys.CHANNEL_CLASS not in self.classes:
            return ClaimTemplate("", name, "", "", ())
        return ClaimTemplate("", name, "", "", (DeviceRequest((Selector(keys.CHANNEL_CLASS),), 1),))

    def _extended(self) -> dict[str, Selection]:
        """Of the classes that name one resource, Kubernetes takes the newest, then the first by name."""
        naming = sorted((e for e in self.classes.values() if e.extended_resource), key=lambda e: e.name)
        naming.sort(key=lambda each: each.created, reverse=True)
        return {each.extended_resource: (Selector(each.name),) for each in reversed(naming)}

    def _select(self, extended: dict[str, Selection]) -> None:
        kept = self._known if len(self._known) < _KEPT else set()
        self._known = kept | self._used | {(each, False) for each in extended.values()}
        before, self._selectors = self._selectors, {}

        def compiled(texts: tuple[str, ...]) -> list[DeviceSelector]:
            for text in texts:
                self._selectors[text] = self._selectors.get(text) or before.get(text) or DeviceSelector(text)
            return [self._selectors[text] for text in texts]

        self.inventory.select(
            {
                selection: [
                    (compiled(self.classes[name].selectors), compiled(own)) for name, own in selection
                ]
                for selection, _ in self._known
                if not self._absent(selection)
            }
        )


def _missing_template(name: str) -> str:
    if name.endswith(keys.CHANNEL_SUFFIX):
        return f"waits for NVIDIA's driver to make ResourceClaimTemplate {name} for its ComputeDomain"
    return f"names ResourceClaimTemplate {name}, which does not exist"


def _too_large(claim: Sequence[Need]) -> tuple[str, ...]:
    if sum(each.amount or 1 for each in claim) <= CLAIM_DEVICES:
        return ()
    return (f"a claim for more than the {CLAIM_DEVICES} devices that Kubernetes allows",)
