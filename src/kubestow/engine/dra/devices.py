"""Devices, interned without the fields that do not affect allocation, so that equal ones share cached results."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from kubestow.api.dra import Device, DeviceTaintRule, ResourceSlice
from kubestow.api.meta import signature
from kubestow.api.taints import Taint
from kubestow.engine.dra.allocated import UNUSED, Use
from kubestow.engine.dra.cel.errors import SelectorError
from kubestow.engine.dra.pools import DeviceId, Pool, gather
from kubestow.engine.dra.selectors import selects
from kubestow.engine.snapshot import Snapshot


@dataclass(eq=False, slots=True)
class DeviceType:
    """Devices that differ only in their names. Interned, so it compares by identity."""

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
    """A device type and how much of it is allocated. Interned, so it compares by identity."""

    device_type: DeviceType
    use: Use
    left: dict[str, int]
    """What is left of each capacity, in billionths."""


class DeviceLocation(NamedTuple):
    """Where a device is listed."""

    id: DeviceId
    device: Device
    slice: ResourceSlice


class DeviceInterner:
    """Returns the same object for equal device types, and for equal device states."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._device_types: dict[tuple[str, bytes, bool], DeviceType] = {}
        self._device_states: dict[tuple[DeviceType, Use], DeviceState] = {}

    def device_type(self, entry: DeviceLocation, reachable: bool) -> DeviceType:
        device = entry.device.replace(name="", node_name="", node_selector=None, all_nodes=False)
        if rules := self._snapshot.cluster.device_taint_rules:
            device = device.replace(taints=(*device.taints, *self._taints(rules.values(), entry)))
        key = entry.id[0], signature(device), reachable
        if (device_type := self._device_types.get(key)) is None:
            device_type = self._device_types[key] = DeviceType(entry.id[0], device, reachable)
        return device_type

    def state(self, device_type: DeviceType, use: Use) -> DeviceState:
        if use.shares > 1:
            use = Use(use.owners, 1, use.consumed)
        if (state := self._device_states.get((device_type, use))) is None:
            consumed = dict(use.consumed)
            left = {name: each.value.nano - consumed.get(name, 0) for name, each in device_type.device.capacity.items()}
            state = self._device_states[device_type, use] = DeviceState(device_type, use, left)
        return state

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

    __slots__ = ("device_states", "device_types", "entries", "pools", "rows", "shape", "valid")

    def __init__(self, slices: Iterable[ResourceSlice], unreachable: frozenset[DeviceId], interner: DeviceInterner):
        self.pools: list[Pool] = gather(slices)
        self.entries = [
            DeviceLocation((pool.driver, pool.name, device.name), device, each)
            for pool in self.pools
            for each in pool.slices
            for device in each.spec.devices
        ]
        self.device_types = [interner.device_type(entry, entry.id not in unreachable) for entry in self.entries]
        self.valid = len({entry.id for entry in self.entries}) == len(self.entries)
        """No pool lists a device name twice."""
        layout = [(len(each.spec.devices), each.spec.shared_counters) for pool in self.pools for each in pool.slices]
        self.shape = signature((layout, self.valid, all(pool.complete for pool in self.pools)))
        """With the device states, all that an allocation depends on."""
        self.device_states: tuple[DeviceState, ...] = ()
        self.rows: set[int] = set()

    def count(self, uses: dict[DeviceId, Use], interner: DeviceInterner) -> None:
        pairs = zip(self.entries, self.device_types, strict=True)
        self.device_states = tuple(
            [interner.state(device_type, uses.get(entry.id, UNUSED)) for entry, device_type in pairs]
        )


class NodeDevices(NamedTuple):
    """All the devices that one node can reach. A device is known by its position."""

    pools: list[Pool]
    entries: list[DeviceLocation]
    device_states: tuple[DeviceState, ...]
    valid: bool
