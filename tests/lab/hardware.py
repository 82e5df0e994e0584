"""Made-up machines, as the files in which Linux would describe them."""

from dataclasses import dataclass, field

KIB_PER_PAGE = {"2Mi": 2048, "1Gi": 1048576}


@dataclass(frozen=True)
class NumaNode:
    """`memory_gib` includes the huge pages, which are given as counts: `{"2Mi": 512}`."""

    cores: int = 4
    memory_gib: int = 16
    socket: int | None = None  # By default, a socket of its own.
    huge_pages: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Hardware:
    """CPUs are numbered as on x86 servers: the first thread of every core, node by node, then the second."""

    nodes: list[NumaNode]
    threads: int = 1
    distances: list[list[int]] | None = None  # By default 10 to itself, 12 within a socket, else 21.
    cores_per_cache: int | None = None  # How many cores share a level 3 cache. By default there is no cache.

    @classmethod
    def uniform(cls, nodes=2, *, sockets=None, threads=1, distances=None, **each):
        """`nodes` equal NUMA nodes, each with the given NumaNode fields."""
        return cls([NumaNode(socket=i * (sockets or nodes) // nodes, **each) for i in range(nodes)], threads, distances)

    @property
    def cores(self):
        return sum(node.cores for node in self.nodes)

    def socket(self, index):
        return index if self.nodes[index].socket is None else self.nodes[index].socket

    def cpus(self, index):
        """The CPUs of one NUMA node."""
        first = sum(node.cores for node in self.nodes[:index])
        return sorted(cpu for core in range(self.nodes[index].cores) for cpu in self._siblings(first + core))

    def _siblings(self, cpu):
        return range(cpu % self.cores, self.cores * self.threads, self.cores)

    def _distance(self, a, b):
        if self.distances:
            return self.distances[a][b]
        return 10 if a == b else 12 if self.socket(a) == self.socket(b) else 21

    def write(self, root):
        """Write the files under `root`, and return the paths that should be mounted from there."""
        for name, content in self._files():
            path = root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{content}\n")
        system = root / "sys/devices/system"
        for index in range(len(self.nodes)):
            for cpu in self.cpus(index):
                (system / f"cpu/cpu{cpu}/cache").mkdir(exist_ok=True)
                (system / f"cpu/cpu{cpu}/node{index}").symlink_to(f"../../node/node{index}")
                (system / f"node/node{index}/cpu{cpu}").symlink_to(f"../../cpu/cpu{cpu}")
        return ["/sys/devices/system", "/sys/kernel/mm", "/proc/meminfo", "/proc/cpuinfo"]

    def _files(self):
        cpus = self.cores * self.threads
        for name in ("online", "possible", "present"):
            yield f"sys/devices/system/cpu/{name}", f"0-{cpus - 1}"
        yield "sys/devices/system/node/online", f"0-{len(self.nodes) - 1}"
        yield "proc/cpuinfo", "\n".join(f"processor\t: {cpu}\ncpu MHz\t\t: 2000.000\n" for cpu in range(cpus))
        yield "proc/meminfo", _meminfo("", sum(node.memory_gib for node in self.nodes))
        for size in KIB_PER_PAGE:
            yield from _pages("sys/kernel/mm", size, sum(node.huge_pages.get(size, 0) for node in self.nodes))
        for index in range(len(self.nodes)):
            yield from self._files_of_node(index)

    def _files_of_node(self, index):
        node, folder = self.nodes[index], f"sys/devices/system/node/node{index}"
        yield f"{folder}/cpulist", ",".join(map(str, self.cpus(index)))
        yield f"{folder}/meminfo", _meminfo(f"Node {index} ", node.memory_gib)
        yield f"{folder}/distance", " ".join(str(self._distance(index, other)) for other in range(len(self.nodes)))
        for size in KIB_PER_PAGE:
            yield from _pages(folder, size, node.huge_pages.get(size, 0))
        for cpu in self.cpus(index):
            topology = f"sys/devices/system/cpu/cpu{cpu}/topology"
            yield f"{topology}/core_id", cpu % self.cores
            yield f"{topology}/physical_package_id", self.socket(index)
            yield f"{topology}/thread_siblings_list", ",".join(map(str, self._siblings(cpu)))
            if self.cores_per_cache:
                yield from self._cache_files(cpu, index)

    def _cache_files(self, cpu, index):
        cache = cpu % self.cores // self.cores_per_cache
        mask = sum(1 << each for each in self.cpus(index) if each % self.cores // self.cores_per_cache == cache)
        files = {"id": cache, "level": 3, "type": "Unified", "size": "32768K"}
        files["shared_cpu_map"] = f"{mask >> 32:08x},{mask & 0xFFFFFFFF:08x}"
        for name, content in files.items():
            yield f"sys/devices/system/cpu/cpu{cpu}/cache/index3/{name}", content


def _meminfo(prefix, gib):
    amounts = {"MemTotal": gib << 20, "MemFree": gib << 20, "MemAvailable": gib << 20, "SwapTotal": 0, "SwapFree": 0}
    return "\n".join(f"{prefix}{name}: {kib:>12} kB" for name, kib in amounts.items())


def _pages(folder, size, count):
    for name in ("nr_hugepages", "free_hugepages"):
        yield f"{folder}/hugepages/hugepages-{KIB_PER_PAGE[size]}kB/{name}", count
