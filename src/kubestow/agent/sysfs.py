"""Reads a machine from `/sys` or from a copy of it. Copies and old kernels lack files, so most have a fallback."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from kubestow.agent.machine import Machine, NumaNode, PciDevice
from kubestow.api.cpuset import format_list, parse_list, parse_mask
from kubestow.api.errors import InputError
from kubestow.api.resources import format_amount

T = TypeVar("T")

SYS = Path("/sys")
_KINDS = {0x02: "NIC", 0x03: "GPU", 0x0B: "Accelerator", 0x12: "Accelerator"}  # by PCI base class
_VENDORS = {
    0x1002: "AMD",
    0x102B: "Matrox",
    0x10DE: "NVIDIA",
    0x14E4: "Broadcom",
    0x15B3: "Mellanox",
    0x1A03: "ASPEED",
    0x1AE0: "Google",
    0x1AF4: "virtio",
    0x1BCF: "NEC",
    0x1D0F: "Amazon",
    0x8086: "Intel",
}


def read_machine(sys: Path = SYS) -> Machine:
    """Raises InputError if `sys` is not a sysfs or a file in it makes no sense."""
    system = sys / "devices/system"
    if not (system / "cpu").is_dir() and not (system / "node").is_dir():
        hint = f"; try {sys / 'sys'}" if (sys / "sys/devices").is_dir() else ""
        raise InputError(f"{sys}: not a sysfs, as it has no devices/system/cpu{hint}")
    warnings: list[str] = []
    folders = _numbered(system / "node", "node")
    listed = {node: _cpus_of(folder) for node, folder in folders.items()}
    online = _online_cpus(system / "cpu") or frozenset().union(*listed.values())
    unclaimed = set(online)
    nodes = []
    for node, folder in folders.items():
        cpus = listed[node] & unclaimed
        if repeated := (listed[node] & online) - cpus:
            warnings.append(
                f"CPUs {format_list(repeated)} of NUMA node {node} are in a lower node too, and count there"
            )
        unclaimed -= cpus
        nodes.append(_numa_node(system, node, folder, cpus, list(folders), warnings))
    if unclaimed:
        warnings.append(f"CPUs {format_list(unclaimed)} are in no NUMA node")
    return Machine(tuple(nodes), _pci_devices(sys, nodes), tuple(warnings), _cpus_per_uncore_cache(system, nodes))


def numa_node_of(device: os.stat_result, sys: Path = SYS) -> int | None:
    """The NUMA node of the hardware behind a device node: that of its nearest ancestor which names one."""
    folder, root = _folder_of(device, sys), sys.resolve()
    while folder.is_relative_to(root):
        if (node := _read(folder / "numa_node", int)) is not None and node >= 0:
            return node
        if folder == root:
            break
        folder = folder.parent
    return None


def pcie_root_of(device: Path, sys: Path = SYS) -> str | None:
    """The root complex of the hardware behind a device node, such as `pci0000:10`."""
    try:
        parts = _folder_of(device.stat(), sys).relative_to(sys.resolve()).parts
    except (OSError, ValueError):
        return None
    return next((part for part in parts if re.fullmatch("pci[0-9a-f]{4,}:[0-9a-f]{2}", part)), None)


def _folder_of(device: os.stat_result, sys: Path) -> Path:
    kind = "block" if stat.S_ISBLK(device.st_mode) else "char"
    return (sys / f"dev/{kind}/{os.major(device.st_rdev)}:{os.minor(device.st_rdev)}").resolve()


def _read(path: Path, parse: Callable[[str], T]) -> T | None:
    try:
        text = path.read_bytes().decode(errors="replace")
    except OSError:  # the kernel also fails reads of attributes that do not apply
        return None
    try:
        return parse(text.strip("\0 \t\n"))
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _read_cpus(folder: Path, as_list: str, as_mask: str) -> frozenset[int] | None:
    cpus = _read(folder / as_list, parse_list)
    return _read(folder / as_mask, parse_mask) if cpus is None else cpus


def _numbered(folder: Path, prefix: str) -> dict[int, Path]:
    found = ((path.name.removeprefix(prefix), path) for path in folder.glob(f"{prefix}[0-9]*"))
    return dict(sorted((int(number), path) for number, path in found if number.isdecimal()))


def _cpus_of(node: Path) -> frozenset[int]:
    cpus = _read_cpus(node, "cpulist", "cpumap")
    return frozenset(_numbered(node, "cpu")) if cpus is None else cpus


def _online_cpus(folder: Path) -> frozenset[int]:
    return _read(folder / "online", parse_list) or frozenset(
        cpu for cpu, path in _numbered(folder, "cpu").items() if _read(path / "online", str) != "0"
    )


def _numa_node(
    system: Path, node: int, folder: Path, cpus: frozenset[int], nodes: list[int], warnings: list[str]
) -> NumaNode:
    sockets = []
    cores: dict[object, set[int]] = defaultdict(set)
    for cpu in sorted(cpus):
        about = system / f"cpu/cpu{cpu}/topology"
        socket = _read(about / "physical_package_id", int)
        if socket is not None and socket >= 0:
            sockets.append(socket)
        if threads := _read_cpus(about, "thread_siblings_list", "thread_siblings"):
            cores[threads].add(cpu)
        else:
            core = _read(about / "core_id", int)
            cores[cpu if core is None or core < 0 else (socket, core)].add(cpu)
    if len(set(sockets)) > 1:
        warnings.append(f"NUMA node {node} spans sockets {format_list(set(sockets))}, and is shown on {sockets[0]}")
    memory = _read(folder / "meminfo", _total_memory)
    if memory is None:
        warnings.append(f"NUMA node {node} does not say how much memory it has")
    distances = _distances(folder, nodes)
    if not distances and len(nodes) > 1:
        warnings.append(f"NUMA node {node} has no usable distances")
    return NumaNode(
        id=node,
        socket=sockets[0] if sockets else None,
        cores=tuple(map(frozenset, cores.values())),
        memory=memory or 0,
        huge_pages=_huge_pages(folder / "hugepages"),
        distances=distances,
    )


def _cpus_per_uncore_cache(system: Path, nodes: Sequence[NumaNode]) -> int | None:
    cpus = next((node.cpus for node in nodes if node.cores), frozenset())
    for folder in _numbered(system / f"cpu/cpu{min(cpus, default=0)}/cache", "index").values():
        if _read(folder / "level", str) == "3":
            sharing = (_read_cpus(folder, "shared_cpu_list", "shared_cpu_map") or frozenset()) & cpus
            return len(sharing) if sharing and sharing < cpus else None
    return None


def _total_memory(meminfo: str) -> int | None:
    match = re.search(r"MemTotal:\s*([0-9]+) kB", meminfo)
    return int(match[1]) * 1024 if match else None


def _huge_pages(folder: Path) -> dict[str, int]:
    pools = {
        int(match[1]) * 1024: _read(pool / "nr_hugepages", int)
        for pool in folder.glob("hugepages-*")
        if (match := re.fullmatch(r"hugepages-([0-9]+)kB", pool.name))
    }
    return {
        f"hugepages-{format_amount('memory', size)}": size * pages for size, pages in sorted(pools.items()) if pages
    }


def _distances(folder: Path, nodes: list[int]) -> dict[int, int]:
    """The row has no ids. Its columns are the online nodes, or on some kernels all possible ones."""
    row = _read(folder / "distance", lambda text: [int(word) for word in text.split()]) or []
    lists = (sorted(_read(folder.parent / name, parse_list) or ()) for name in ("online", "possible"))
    for columns in (nodes, *lists, list(range(len(row)))):
        if len(columns) == len(row) and set(nodes) <= set(columns):
            return {node: distance for node, distance in zip(columns, row, strict=True) if node in nodes}
    return {}


def _pci_devices(sys: Path, nodes: Sequence[NumaNode]) -> tuple[PciDevice, ...]:
    devices = []
    for folder in sorted((sys / "bus/pci/devices").glob("*")):
        code = _read(folder / "class", lambda text: int(text, 16)) or 0
        if kind := _KINDS.get(code >> 16):
            vendor = _read(folder / "vendor", lambda text: int(text, 16))
            names = (path.name for under in ("net", "virtio*/net", "infiniband") for path in folder.glob(f"{under}/*"))
            devices.append(
                PciDevice(
                    address=folder.name,
                    kind=kind,
                    vendor="" if vendor is None else _VENDORS.get(vendor, f"{vendor:04x}"),
                    interfaces=tuple(sorted(names)),
                    numa_nodes=_near(folder, nodes),
                )
            )
    return tuple(devices)


def _near(device: Path, nodes: Sequence[NumaNode]) -> tuple[int, ...]:
    named = _read(device / "numa_node", int)
    if any(node.id == named for node in nodes):
        return tuple(node.id for node in nodes if node.id == named)
    if len(nodes) == 1:
        return (nodes[0].id,)
    cpus = _read_cpus(device, "local_cpulist", "local_cpus") or frozenset()
    near = tuple(node.id for node in nodes if node.cpus & cpus)
    return near if len(near) < sum(bool(node.cores) for node in nodes) else ()  # local to all nodes means no affinity
