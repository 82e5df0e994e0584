"""Devices, interned without the fields that do not affect allocation, so that equal ones share cached results."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from kubestow.api.dra import Device, DeviceTaint, DeviceTaintRule, ResourceSlice
from kubestow.api.meta import signature
from kubestow.engine.dra.allocated import UNUSED, Use
from kubestow.engine.dra.attributes import Aliases, AttributesRead
from kubestow.engine.dra.cel.errors import SelectorError
from kubestow.engine.dra.pools import DeviceId, Pool, PoolId
from kubestow.engine.dra.selectors import selects
from kubestow.engine.snapshot import Snapshot


class PoolRules(NamedTuple):
    """The gates and behaviours that decide which devices a node has, and in which order."""

    partitions: bool = False
    taint_rules: bool = True
    validates: bool = False
    """Incomplete and invalid pools give no devices, and a pool's slices for other nodes count."""
    sorts: bool = False
    counters_reach_all_nodes: bool = False

    @classmethod
    def of(cls, gates: Mapping[str, bool]) -> "PoolRules":
        partitions, validates = gates["DRAPartitionableDevices"], gates["dra_validates_pools"]
        everywhere = partitions and validates and not gates["dra_counters_keep_to_their_nodes"]
        return cls(partitions, gates["DRADeviceTaintRules"], validates, gates["dra_sorts_pools"], everywhere)

    def fault(self, pool: Pool) -> str | None:
        """What makes the pool invalid, if anything does."""
        if self.validates and not pool.complete:
            return None
        if pool.duplicate:
            return f"duplicate device name {pool.duplicate}"
        return pool.counter_fault if self.validates and self.partitions else None


@dataclass(eq=False, slots=True)
class DeviceType:
    """Devices that differ in nothing that is read. Interned, so it compares by identity."""

    driver: str
    device: Device
    reachable: bool
    """False where the slice selects nodes device by device, and this one is for other nodes."""
    offered: bool = True
    """False for a device in another node's slice, which matters only for the counters that it consumes."""
    _elements: dict[str, frozenset[Hashable]] = field(default_factory=dict)

    def attribute(self, qualified: str) -> frozenset[Hashable]:
        """Its values; none if the device lacks it."""
        if (elements := self._elements.get(qualified)) is None:
            domain, _, name = qualified.partition("/")
            attributes = self.device.attributes
            found = attributes.get(qualified) or (attributes.get(name) if domain == self.driver else None)
            elements = self._elements[qualified] = found.elements if found else frozenset()
        return elements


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
    pool: Pool


class DeviceInterner:
    """Returns the same object for equal device types, and for equal device states."""

    def __init__(self, snapshot: Snapshot, rules: PoolRules, read: AttributesRead) -> None:
        self._snapshot = snapshot
        self._read = read
        self._taint_rules = snapshot.cluster.device_taint_rules if rules.taint_rules else {}
        self._device_types: dict[tuple[str, bytes, bool, bool], DeviceType] = {}
        self._device_states: dict[tuple[DeviceType, Use], DeviceState] = {}

    def aliases(self) -> Aliases | None:
        """For one node's devices. None if constraints may also compare them with network-attached ones."""
        return None if self._snapshot.shared_slices else {}

    def device_type(self, entry: DeviceLocation, reachable: bool, offered: bool, aliases: Aliases | None) -> DeviceType:
        attributes = self._read.of(entry.device.attributes, aliases)
        device = entry.device.replace(name="", attributes=attributes, node_name="", node_selector=None, all_nodes=False)
        if rules := self._taint_rules:
            device = device.replace(taints=(*device.taints, *self._taints(rules.values(), entry)))
        key = entry.id[0], signature(device), reachable, offered
        if (device_type := self._device_types.get(key)) is None:
            device_type = self._device_types[key] = DeviceType(entry.id[0], device, reachable, offered)
        return device_type

    def state(self, device_type: DeviceType, use: Use) -> DeviceState:
        if use.shares > 1:
            use = Use(use.owners, 1, use.consumed)
        if (state := self._device_states.get((device_type, use))) is None:
            consumed = dict(use.consumed)
            left = {name: each.value.nano - consumed.get(name, 0) for name, each in device_type.device.capacity.items()}
            state = self._device_states[device_type, use] = DeviceState(device_type, use, left)
        return state

    def _taints(self, rules: Iterable[DeviceTaintRule], entry: DeviceLocation) -> list[DeviceTaint]:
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

    __slots__ = ("device_states", "device_types", "entries", "invalid", "pools", "rows", "shape")

    def __init__(self, pools: list[Pool], unreachable: frozenset[DeviceId], interner: DeviceInterner, rules: PoolRules):
        self.pools = sorted(pools, key=lambda pool: pool.has_binding_conditions)
        self.invalid = {(pool.driver, pool.name): fault for pool in pools if (fault := rules.fault(pool))}
        """What is wrong with each invalid pool."""
        self.entries: list[DeviceLocation] = []
        self.device_types: list[DeviceType] = []
        layout, aliases = [], interner.aliases()
        for pool in self.pools:
            usable = not rules.validates or (pool.complete and (pool.driver, pool.name) not in self.invalid)
            shapes = []
            for index, each in enumerate((*pool.slices, *pool.elsewhere) if usable else ()):
                offered = index < len(pool.slices)
                devices = [device for device in each.spec.devices if offered or device.consumes_counters]
                if rules.validates and each.spec.shared_counters:
                    devices = []
                for device in devices:
                    self.entries.append(
                        entry := DeviceLocation((pool.driver, pool.name, device.name), device, each, pool)
                    )
                    self.device_types.append(
                        interner.device_type(entry, offered and entry.id not in unreachable, offered, aliases)
                    )
                shapes.append((len(devices), each.spec.shared_counters))
            layout.append((shapes, pool.complete, (pool.driver, pool.name) in self.invalid))
        self.shape = signature(layout)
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
    invalid: dict[PoolId, str]
