"""Draws a machine for `kubestow topology`. The agent itself never imports this."""

from rich.text import Text
from rich.tree import Tree

from kubestow.agent.machine import NumaNode, PciDevice
from kubestow.agent.topology.model import Topology
from kubestow.api.cpuset import format_list
from kubestow.api.resources import MEMORY, format_amount
from kubestow.api.text import counted, printable


def draw(name: str, topology: Topology) -> Tree:
    nodes, devices = topology.machine.numa_nodes, topology.machine.devices
    sockets = topology.sockets
    root = Tree(
        _line(
            name,
            counted(len(sockets.keys() - {None}), "socket"),
            counted(len(nodes), "NUMA node"),
            counted(sum(len(node.cpus) for node in nodes), "CPU"),
            format_amount(MEMORY, sum(node.memory for node in nodes)),
        ),
        guide_style="dim",
    )
    for socket, zones in sockets.items():
        branch = root.add(_line("No socket" if socket is None else f"Socket {socket}"))
        for zone in zones:
            twig = branch.add(_numa_node(zone.node))
            for device in devices:
                if zone.node.id in device.numa_nodes:
                    twig.add(_device(device))
            if len(zone.node.distances) > 1:
                distances = "  ".join(f"{node}:{distance}" for node, distance in zone.node.distances.items())
                twig.add(Text(f"distances  {distances}", "dim"))
    if strays := [device for device in devices if not device.numa_nodes]:
        branch = root.add(_line("No NUMA node"))
        for device in strays:
            branch.add(_device(device))
    return root


def _numa_node(node: NumaNode) -> Text:
    cpus = f"{counted(len(node.cpus), 'CPU')} ({format_list(node.cpus)}) on {counted(len(node.cores), 'core')}"
    return _line(
        f"NUMA node {node.id}",
        cpus if node.cpus else "no CPUs",
        format_amount(MEMORY, node.memory) if node.memory else "no memory",
        *(f"{format_amount(name, size)} of it in {name}" for name, size in node.huge_pages.items()),
    )


def _device(device: PciDevice) -> Text:
    return _line(f"{device.kind} {device.address}", device.vendor, *device.interfaces, style="cyan")


def _line(title: str, *details: str, style: str = "bold") -> Text:
    listed = printable(", ".join(filter(None, details)))
    return Text.assemble((printable(title), style), f"  {listed}" if listed else "")
