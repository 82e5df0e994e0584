"""The devices of some pools, with all that does not bear on a verdict stripped off so that equals can be shared."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from kubestow.api.dra import Device, DeviceTaintRule, ResourceSlice
from kubestow.api.meta import signature
from kubestow.api.taints import Taint
from kubestow.engine.dra.allocated import UNUSED, Use
from kubestow.engine.dra.pools import DeviceId, Pool, gather
from kubestow.engine.dra.selectors import SelectorError, selects
from kubestow.engine.snapshot import Snapshot


@dataclass(eq=False, slots=True)
class DeviceType:
    """Devices that differ only in their names. There is one object for each kind, so it compares by identity."""

    driver: str
    device: Device
    reachable: bool
    """False where the slice selects nodes device by device, and this one is for other nodes."""

    def attribute(self, qualified: str) -> Hashable | None:
        domain, _, name = qualified.partition("/")
        attributes = self.device.attributes
        return attributes.get(qualified) or (attributes.get(name) if domain == self.driver else None)


@dataclass(eq=False, slots=True)
class DeviceState:
    """A kind of device in some state of use. It too compares by identity."""

    kind: DeviceType
    use: Use
    left: dict[str, int]
    """Of each capacity, in billionths."""


class DeviceLocation(NamedTuple):
    """Where a device is listed."""

    id: DeviceId
    device: Device
    slice: ResourceSlice


class DeviceInterner:
    """Hands out the one object for each kind and slot."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._kinds: dict[tuple[str, bytes, bool], DeviceType] = {}
        self._slots: dict[tuple[DeviceType, Use], DeviceState] = {}

    def kind(self, entry: DeviceLocation, reachable: bool) -> DeviceType:
        device = entry.device.replace(name="", node_name="", node_selector=None, all_nodes=False)
        if rules := self._snapshot.cluster.device_taint_rules:
            device = device.replace(taints=(*device.taints, *self._taints(rules.values(), entry)))
        key = entry.id[0], signature(device), reachable
        if (kind := self._kinds.get(key)) is None:
            kind = self._kinds[key] = DeviceType(entry.id[0], device, reachable)
        return kind

    def slot(self, kind: DeviceType, use: Use) -> DeviceState:
        if use.shares > 1:
            use = Use(use.owners, 1, use.consumed)
        if (slot := self._slots.get((kind, use))) is None:
            consumed = dict(use.consumed)
            left = {name: each.value.nano - consumed.get(name, 0) for name, each in kind.device.capacity.items()}
            slot = self._slots[kind, use] = DeviceState(kind, use, left)
        return slot

    def _taints(self, rules: Iterable[DeviceTaintRule], entry: DeviceLocation) -> list[Taint]:
        return [rule.spec.taint for rule in rules if self._applies(rule, entry)]

    def _applies(self, rule: DeviceTaintRule, entry: DeviceLocation) -> bool:
        if (wanted := rule.spec.device_selector) is None:
            return True
        names = wanted.driver, wanted.pool, wanted.device
        if any(name and name != actual for name, actual in zip(names, entry.id, strict=True)):
            return False
        selectors = wanted.selectors
        if wanted.device_class_name:
            if (device_class := self._snapshot.cluster.device_classes.get(wanted.device_class_name)) is None:
                return False
            selectors = device_class.spec.selectors + selectors
        try:
            return all(selects(each.cel.expression, entry.id[0], entry.device) for each in selectors)
        except SelectorError as error:
            self._snapshot.warn(f"DeviceTaintRule {rule.name} taints no device on which its selector fails: {error}")
            return False


class DeviceSet:
    """Either one node's own devices, or the network-attached ones that some nodes have in common."""

    __slots__ = ("entries", "kinds", "pools", "rows", "shape", "slots", "sound")

    def __init__(self, slices: Iterable[ResourceSlice], out_of_reach: frozenset[DeviceId], catalogue: DeviceInterner):
        self.pools: list[Pool] = gather(slices)
        self.entries = [
            DeviceLocation((pool.driver, pool.name, device.name), device, each)
            for pool in self.pools
            for each in pool.slices
            for device in each.spec.devices
        ]
        self.kinds = [catalogue.kind(entry, entry.id not in out_of_reach) for entry in self.entries]
        self.sound = len({entry.id for entry in self.entries}) == len(self.entries)
        """No pool is invalid."""
        layout = [(len(each.spec.devices), each.spec.shared_counters) for pool in self.pools for each in pool.slices]
        self.shape = signature((layout, self.sound, all(pool.complete for pool in self.pools)))
        """With the slots, all that an allocation depends on."""
        self.slots: tuple[DeviceState, ...] = ()
        self.rows: set[int] = set()

    def count(self, uses: dict[DeviceId, Use], catalogue: DeviceInterner) -> None:
        pairs = zip(self.entries, self.kinds, strict=True)
        self.slots = tuple([catalogue.slot(kind, uses.get(entry.id, UNUSED)) for entry, kind in pairs])


class NodeDevices(NamedTuple):
    """All the devices that one node can reach. A device is known by its position."""

    pools: list[Pool]
    entries: list[DeviceLocation]
    slots: tuple[DeviceState, ...]
    sound: bool
