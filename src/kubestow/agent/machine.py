"""A machine's hardware, as sysfs describes it."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class PciDevice:
    address: str
    kind: str
    """`GPU`, `NIC` or `Accelerator`."""
    vendor: str = ""
    interfaces: tuple[str, ...] = ()
    numa_nodes: tuple[int, ...] = ()


@dataclass(frozen=True)
class NumaNode:
    id: int
    socket: int | None = None
    cores: tuple[frozenset[int], ...] = ()
    """The online CPUs of each core."""
    memory: int = 0
    """Bytes, huge pages included."""
    huge_pages: dict[str, int] = field(default_factory=dict)
    """Bytes by resource name, such as `hugepages-2Mi`."""
    distances: dict[int, int] = field(default_factory=dict)

    @property
    def cpus(self) -> frozenset[int]:
        return frozenset().union(*self.cores)

    def siblings(self, within: int = 0) -> list[int]:
        """The nearest other NUMA nodes, if they are `within` that distance or as near as this node is to itself."""
        others = {node: distance for node, distance in self.distances.items() if node != self.id}
        reach = min([max(self.distances.get(self.id, 0), within), *others.values()])
        return [node for node, distance in others.items() if distance == reach]


@dataclass(frozen=True)
class Machine:
    numa_nodes: tuple[NumaNode, ...] = ()
    devices: tuple[PciDevice, ...] = ()
    warnings: tuple[str, ...] = ()
    cpus_per_uncore_cache: int | None = None
    """How many CPUs share the first CPU's level 3 cache, if that is less than its NUMA node."""

    @property
    def threads_per_core(self) -> int:
        """Rounded down where cores differ, because that is the number the kubelet works with."""
        cores = [core for node in self.numa_nodes for core in node.cores]
        return sum(map(len, cores)) // len(cores) if cores else 1
