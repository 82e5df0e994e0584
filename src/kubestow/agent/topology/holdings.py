"""The kubelet's allocated and allocatable resources, in types that all its sources share."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Block(NamedTuple):
    """Pinned memory or huge pages. The kubelet does not record how a block is split over its NUMA nodes."""

    resource: str
    size: int
    numa_nodes: tuple[int, ...]


class PluginDeviceId(NamedTuple):
    resource: str
    id: str


Locations = dict[PluginDeviceId, tuple[int, ...]]
"""The NUMA nodes of each device; none for a device without topology."""

MemoryByNode = dict[int, dict[str, int]]


@dataclass(frozen=True, slots=True)
class Holdings:
    """What the containers of one pod hold together. Sets, since app containers reuse what init containers had."""

    cpus: frozenset[int] = frozenset()
    memory: tuple[Block, ...] = ()
    devices: frozenset[PluginDeviceId] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.cpus or self.memory or self.devices)

    def covers(self, other: "Holdings") -> bool:
        return self.cpus >= other.cpus and self.devices >= other.devices and set(self.memory) >= set(other.memory)


@dataclass(frozen=True)
class Allocatable:
    """What the kubelet's managers can allocate on an empty node. None stands for all that the hardware has."""

    cpus: frozenset[int] | None = None
    memory: MemoryByNode | None = None
    devices: Locations = field(default_factory=dict)
    unhealthy: Locations = field(default_factory=dict)


class PodRef(NamedTuple):
    namespace: str
    name: str
    uid: str
