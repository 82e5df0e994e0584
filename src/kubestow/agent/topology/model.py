"""A node's topology at one moment: socket > NUMA node > device, and what each pod holds of them."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from kubestow.agent.machine import Machine, NumaNode
from kubestow.agent.topology.checkpoints import MemoryManagerState
from kubestow.agent.topology.holdings import Allocatable, Holdings, PluginDeviceId, PodRef
from kubestow.agent.topology.memory import memory_groups, split_memory
from kubestow.api.resources import CPU, MEMORY

UNKNOWN = "unknown"


@dataclass(frozen=True)
class ManagerPolicies:
    """The policies of the Topology Manager, CPU Manager and Memory Manager, as the kubelet's configuration has them."""

    topology: str = UNKNOWN
    scope: str = UNKNOWN
    cpu: str = UNKNOWN
    memory: str = UNKNOWN
    topology_options: dict[str, str] = field(default_factory=dict)
    cpu_options: dict[str, str] = field(default_factory=dict)
    pod_level: bool = False
    """The managers act on pod-level resources."""


@dataclass(frozen=True)
class DeviceZone:
    """One device that a plugin offers."""

    resource: str
    id: str
    numa_nodes: tuple[int, ...]
    healthy: bool
    holder: PodRef | None


@dataclass(frozen=True)
class NumaZone:
    """Amounts are whole CPUs, bytes and devices. A device on several NUMA nodes counts on each."""

    node: NumaNode
    capacity: dict[str, int]
    allocatable: dict[str, int]
    holdings: dict[PodRef, dict[str, int]]
    reserved_cpus: frozenset[int]
    memory_group: tuple[int, ...]
    devices: tuple[DeviceZone, ...]

    @property
    def available(self) -> dict[str, int]:
        free = Counter(self.allocatable)
        for held in self.holdings.values():
            free.subtract(held)
        return dict(free)


@dataclass(frozen=True)
class Topology:
    machine: Machine = field(default_factory=Machine)
    policy: ManagerPolicies = field(default_factory=ManagerPolicies)
    zones: tuple[NumaZone, ...] = ()
    pods: dict[PodRef, Holdings] = field(default_factory=dict)
    """Every pod that the topology accounts for, also those that hold nothing."""
    reserved: dict[str, str] = field(default_factory=dict)
    """What the kubelet keeps for itself and the system on the whole node, as quantities."""
    unlocated: tuple[str, ...] = ()
    """Device resources left out because their NUMA nodes cannot be learned."""

    @classmethod
    def of_hardware(cls, machine: Machine) -> "Topology":
        return cls(machine, zones=build_zones(machine, Allocatable(), {}))

    @property
    def sockets(self) -> dict[int | None, list[NumaZone]]:
        """NUMA nodes without CPUs have no socket, and come last."""
        sockets = defaultdict(list)
        for zone in sorted(self.zones, key=lambda zone: (zone.node.socket is None, zone.node.socket)):
            sockets[zone.node.socket].append(zone)
        return dict(sockets)


def build_zones(
    machine: Machine,
    allocatable: Allocatable,
    pods: Mapping[PodRef, Holdings],
    memory: MemoryManagerState | None = None,
) -> tuple[NumaZone, ...]:
    """Where a manager is off, all that the hardware has is allocatable and nobody holds any of it."""
    # Owners by id: should two sources give one CPU or device to two pods, it is still charged once.
    cpu_holders = {cpu: pod for pod, held in pods.items() for cpu in held.cpus}
    device_holders = {device: pod for pod, held in pods.items() for device in held.devices}
    blocks = {pod: held.memory for pod, held in pods.items()}
    shares = split_memory(blocks, allocatable.memory or {}, memory)
    groups = memory_groups((block for held in blocks.values() for block in held), memory)
    devices = _devices(allocatable, device_holders)
    zones = []
    for node in machine.numa_nodes:
        cpus = node.cpus if allocatable.cpus is None else node.cpus & allocatable.cpus
        near = tuple(device for device in devices if node.id in device.numa_nodes)
        capacity = {CPU: len(node.cpus), MEMORY: node.memory, **node.huge_pages}
        usable = {CPU: len(cpus), **_usable_memory(node, allocatable)}
        holdings: dict[PodRef, Counter[str]] = defaultdict(Counter)
        for cpu in cpus & cpu_holders.keys():
            holdings[cpu_holders[cpu]][CPU] += 1
        for pod, share in shares.items():
            if node.id in share:
                holdings[pod].update(share[node.id])
        for device in near:
            capacity[device.resource] = capacity.get(device.resource, 0) + 1
            usable[device.resource] = usable.get(device.resource, 0) + device.healthy
            if device.holder and device.healthy:  # an unhealthy one does not come free when its pod ends
                holdings[device.holder][device.resource] += 1
        zones.append(
            NumaZone(
                node=node,
                capacity=capacity | {name: size for name, size in usable.items() if size > capacity.get(name, 0)},
                allocatable=dict.fromkeys(capacity, 0) | usable,
                holdings={pod: dict(sorted(holdings[pod].items())) for pod in sorted(holdings)},
                reserved_cpus=node.cpus - cpus,
                memory_group=groups.get(node.id, ()),
                devices=near,
            )
        )
    return tuple(zones)


def _usable_memory(node: NumaNode, allocatable: Allocatable) -> dict[str, int]:
    if allocatable.memory is None:
        return {MEMORY: max(0, node.memory - sum(node.huge_pages.values())), **node.huge_pages}
    return {name: size for name, size in sorted(allocatable.memory.get(node.id, {}).items()) if size}


def _devices(allocatable: Allocatable, holders: Mapping[PluginDeviceId, PodRef]) -> list[DeviceZone]:
    return [
        DeviceZone(device.resource, device.id, nodes, device in allocatable.devices, holders.get(device))
        for device, nodes in sorted((allocatable.unhealthy | allocatable.devices).items())
        if nodes
    ]
