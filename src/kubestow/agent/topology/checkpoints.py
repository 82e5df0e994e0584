"""The checkpoint files of the kubelet's CPU Manager, Memory Manager and Device Manager.

They are keyed by pod UID and include init containers. They also keep ended and rejected pods until the next
admission, so whoever reads them must know which pods are alive.

From 1.37 the content of the first two is JSON in the string `data`, and the older fields beside it may lack some of it.

Their formats are in pkg/kubelet/cm of Kubernetes: cpumanager/state/checkpoint.go, memorymanager/state/checkpoint.go
and devicemanager/checkpoint/checkpoint.go.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec

from kubestow.agent.topology.holdings import Block, Holdings, Locations, MemoryByNode, PluginDeviceId
from kubestow.api.cpuset import parse_list
from kubestow.api.meta import Struct

T = TypeVar("T")

CPU_FILE = "cpu_manager_state"
MEMORY_FILE = "memory_manager_state"
DEVICE_FILE = "kubelet_internal_checkpoint"


@dataclass(frozen=True)
class CpuManagerState:
    policy: str
    shared: frozenset[int]
    pods: dict[str, frozenset[int]]


@dataclass(frozen=True)
class MemoryManagerState:
    policy: str
    allocatable: MemoryByNode
    used: MemoryByNode
    groups: dict[int, tuple[int, ...]]
    pods: dict[str, tuple[Block, ...]]


@dataclass(frozen=True)
class DeviceManagerState:
    healthy: frozenset[PluginDeviceId]
    locations: Locations
    """Of the devices in use only."""
    pods: dict[str, frozenset[PluginDeviceId]]


@dataclass(frozen=True)
class Checkpoints:
    """None stands for a file that is missing or cannot be used."""

    cpu: CpuManagerState | None = None
    memory: MemoryManagerState | None = None
    devices: DeviceManagerState | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        return bool(self.cpu and self.memory and self.devices)

    @property
    def uids(self) -> set[str]:
        return {uid for state in (self.cpu, self.memory, self.devices) if state for uid in state.pods}

    def holdings(self, uid: str, otherwise: Holdings) -> Holdings:
        """What a pod holds. `otherwise` answers for each manager that has no checkpoint."""
        return Holdings(
            self.cpu.pods.get(uid, frozenset()) if self.cpu else otherwise.cpus,
            self.memory.pods.get(uid, ()) if self.memory else otherwise.memory,
            self.devices.pods.get(uid, frozenset()) if self.devices else otherwise.devices,
        )


def read_checkpoints(directory: Path, plugin_directory: Path) -> Checkpoints:
    warnings = []

    def read(file: Path, parse: Callable[[bytes], T]) -> T | None:
        try:
            return parse(file.read_bytes())
        except FileNotFoundError:
            return None
        except (OSError, ValueError, msgspec.DecodeError) as error:
            warnings.append(f"{file} cannot be used: {error}")
            return None

    return Checkpoints(
        read(directory / CPU_FILE, _cpu),
        read(directory / MEMORY_FILE, _memory),
        read(plugin_directory / DEVICE_FILE, _devices),
        warnings,
    )


class _Envelope(Struct, frozen=True):
    data: str = ""


def _authoritative(text: bytes) -> bytes | str:
    return msgspec.json.decode(text, type=_Envelope).data or text


class _PodCpus(Struct, frozen=True):
    cpu_set: str = ""


class _CpuFile(Struct, frozen=True):
    policy_name: str
    default_cpu_set: str
    entries: dict[str, dict[str, str]] | None = None
    pod_entries: dict[str, _PodCpus] | None = None


def _cpu(text: bytes) -> CpuManagerState:
    file = msgspec.json.decode(_authoritative(text), type=_CpuFile)
    pods = {uid: parse_list(",".join(filter(None, sets.values()))) for uid, sets in (file.entries or {}).items()}
    for uid, entry in (file.pod_entries or {}).items():
        pods[uid] = parse_list(entry.cpu_set) | pods.get(uid, frozenset())
    return CpuManagerState(file.policy_name, parse_list(file.default_cpu_set), pods)


class _MemoryTable(Struct, frozen=True):
    allocatable: int
    reserved: int


class _MemoryNode(Struct, frozen=True):
    memory_map: dict[str, _MemoryTable]
    cells: tuple[int, ...]


class _CheckpointBlock(Struct, frozen=True):
    numa_affinity: tuple[int, ...]
    type: str
    size: int


class _PodMemory(Struct, frozen=True):
    memory_blocks: list[_CheckpointBlock] | None = None


class _MemoryFile(Struct, frozen=True):
    policy_name: str
    machine_state: dict[int, _MemoryNode] | None
    entries: dict[str, dict[str, list[_CheckpointBlock] | None]] | None = None
    pod_entries: dict[str, _PodMemory] | None = None


def _memory(text: bytes) -> MemoryManagerState:
    file = msgspec.json.decode(_authoritative(text), type=_MemoryFile)
    nodes = (file.machine_state or {}).items()
    blocks = {
        uid: [block for held in containers.values() for block in held or ()]
        for uid, containers in (file.entries or {}).items()
    }
    # The containers of a pod with blocks of its own only divide those up.
    blocks |= {uid: entry.memory_blocks for uid, entry in (file.pod_entries or {}).items() if entry.memory_blocks}
    return MemoryManagerState(
        policy=file.policy_name,
        allocatable={id: {name: table.allocatable for name, table in node.memory_map.items()} for id, node in nodes},
        used={id: {name: table.reserved for name, table in node.memory_map.items()} for id, node in nodes},
        groups={id: tuple(sorted(node.cells)) for id, node in nodes},
        pods={
            uid: tuple(Block(block.type, block.size, tuple(sorted(block.numa_affinity))) for block in held)
            for uid, held in blocks.items()
        },
    )


class _DeviceEntry(msgspec.Struct):
    uid: str = msgspec.field(name="PodUID")
    resource: str = msgspec.field(name="ResourceName")
    ids: dict[int, list[str]] = msgspec.field(name="DeviceIDs")


class _DeviceData(msgspec.Struct, rename="pascal"):
    pod_device_entries: list[_DeviceEntry] | None
    registered_devices: dict[str, list[str] | None] | None


class _DeviceFile(msgspec.Struct, rename="pascal"):
    data: _DeviceData


def _devices(text: bytes) -> DeviceManagerState:
    data = msgspec.json.decode(text, type=_DeviceFile).data
    pods: dict[str, set[PluginDeviceId]] = defaultdict(set)
    nodes: dict[PluginDeviceId, set[int]] = defaultdict(set)
    for entry in data.pod_device_entries or ():
        for node, ids in entry.ids.items():
            for each in ids:
                device = PluginDeviceId(entry.resource, each)
                pods[entry.uid].add(device)
                nodes[device].add(node)
    registered = (data.registered_devices or {}).items()
    return DeviceManagerState(
        healthy=frozenset(PluginDeviceId(resource, each) for resource, ids in registered for each in ids or ()),
        locations={device: tuple(sorted(found - {-1})) for device, found in nodes.items()},
        pods={uid: frozenset(devices) for uid, devices in pods.items()},
    )
